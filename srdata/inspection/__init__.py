"""Looking at files and images without changing them. Results are returned, never printed."""
