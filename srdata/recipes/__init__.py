"""Recipes, their presets, and pure functions from a picture to its planes."""
