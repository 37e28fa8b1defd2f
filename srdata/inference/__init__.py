"""``upscale``: enlarging files, arrays and tensors with a network."""
