# Gaussian noise of unknown strength. The resize does nothing at scale 1.
- resize: {factor: 1, of: lr}
- noise: {sigma: [1, 50]}
