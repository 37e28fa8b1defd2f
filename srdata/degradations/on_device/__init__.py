"""Running chains with torch. It is imported only for a tensor that is not on the CPU."""
