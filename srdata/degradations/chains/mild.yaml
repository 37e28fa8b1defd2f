# For clean photographs: a slightly soft lens, a little sensor noise and a good JPEG.
- blur: {sigma: [0.2, 1.5], anisotropic: 0.3, p: 0.8}
- resize: {factor: 1, of: lr, method: [matlab, area]}
- one_of:
    - noise: {sigma: [0.5, 5], grey: 0.4, p: 0.3}
    - poisson: {strength: [0.05, 0.5], grey: 0.4, p: 0.3}
- jpeg: {quality: [75, 98], p: 0.7}
