"""Arithmetic on arrays of pixels, with NumPy alone."""
