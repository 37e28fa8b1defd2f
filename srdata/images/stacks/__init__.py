"""Files of many bands or frames, in their own type and units: TIFF, ``.npy`` and NIfTI."""
