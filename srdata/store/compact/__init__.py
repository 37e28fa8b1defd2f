"""Our own layout, which stores each plane once and cuts patches as they are read."""
