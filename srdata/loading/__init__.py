"""Serving pairs to PyTorch: the Datasets, ``PatchLoader`` and ``check``."""
