"""Running a network on images: ``predict``, and ``upscale`` for files, arrays and tensors."""
