# RealBasicVSR's chain (Chan et al. 2022): Real-ESRGAN's, with a video codec after each JPEG.

# The first round.
- one_of:
    - sinc: {cutoff: [0.333333, 1], size: [7, 11], drift: 0.02, p: 0.0375}
    - sinc: {cutoff: [0.2, 1], size: [13, 21], drift: 0.02, p: 0.0625}
    - blur: {sigma: [0.2, 3], size: [7, 21], anisotropic: 0.357143, drift: 0.02, p: 0.63}
    - blur: {sigma: [0.2, 3], size: [7, 21], beta: [0.5, 1], anisotropic: 0.2, drift: 0.02, p: 0.0675}
    - blur: {sigma: [0.2, 3], size: [7, 21], beta: [1, 4], anisotropic: 0.2, drift: 0.02, p: 0.0675}
    - blur: {sigma: [0.2, 3], size: [7, 21], shape: plateau, anisotropic: 0.2, drift: 0.02, p: 0.0675}
    - blur: {sigma: [0.2, 3], size: [7, 21], shape: plateau, beta: [1, 2], anisotropic: 0.2, drift: 0.02, p: 0.0675}
- one_of:
    - resize: {factor: [1, 1.5], method: [area, bilinear, bicubic], p: 0.2}
    - resize: {factor: [0.15, 1], method: [area, bilinear, bicubic], p: 0.7}
    - resize: {factor: 1, method: [area, bilinear, bicubic], p: 0.1}
- one_of:
    - noise: {sigma: [1, 30], grey: 0.4, drift: 0.1}
    - poisson: {strength: [0.05, 3], grey: 0.4, drift: 0.005}
- jpeg: {quality: [30, 95], drift: 3}
- video: {codec: [h264, h264, mpeg4], bitrate: [10000, 100000]}

# The second round, which is milder and works at about the size of LR.
- one_of:
    - sinc: {cutoff: [0.333333, 1], size: [7, 11], drift: 0.02, p: 0.0375}
    - sinc: {cutoff: [0.2, 1], size: [13, 21], drift: 0.02, p: 0.0625}
    - blur: {sigma: [0.2, 1.5], size: [7, 21], anisotropic: 0.357143, drift: 0.02, p: 0.63}
    - blur: {sigma: [0.2, 1.5], size: [7, 21], beta: [0.5, 1], anisotropic: 0.2, drift: 0.02, p: 0.0675}
    - blur: {sigma: [0.2, 1.5], size: [7, 21], beta: [1, 4], anisotropic: 0.2, drift: 0.02, p: 0.0675}
    - blur: {sigma: [0.2, 1.5], size: [7, 21], shape: plateau, anisotropic: 0.2, drift: 0.02, p: 0.0675}
    - blur: {sigma: [0.2, 1.5], size: [7, 21], shape: plateau, beta: [1, 2], anisotropic: 0.2, drift: 0.02, p: 0.0675}
  p: 0.8
- one_of:
    - resize: {factor: [1, 1.2], of: lr, method: [area, bilinear, bicubic], p: 0.3}
    - resize: {factor: [0.3, 1], of: lr, method: [area, bilinear, bicubic], p: 0.4}
    - resize: {factor: 1, of: lr, method: [area, bilinear, bicubic], p: 0.3}
- one_of:
    - noise: {sigma: [1, 25], grey: 0.4, drift: 0.1}
    - poisson: {strength: [0.05, 2.5], grey: 0.4, drift: 0.005}
- jpeg: {quality: [30, 95], drift: 3}

# The second codec comes after the last resize and its ringing, or before them.
- shuffle:
    - video: {codec: [h264, h264, mpeg4], bitrate: [10000, 100000]}
    - all_of:
        - resize: {factor: 1, of: lr, method: [area, bilinear, bicubic]}
        - sinc: {cutoff: [0.333333, 1], size: [7, 21], drift: 0.02, p: 0.8}
- round: {bits: 8}
