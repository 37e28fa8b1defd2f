# Real-ESRGAN's two rounds of blur, resize, noise and JPEG (Wang et al. 2021).

# Its authors also sharpen HR, and train against that. To do the same, remove the next "# ".
# - sharpen: {}

# The first round.
- one_of:
    - sinc: {cutoff: [0.333333, 1], size: [7, 11], p: 0.0375}
    - sinc: {cutoff: [0.2, 1], size: [13, 21], p: 0.0625}
    - blur: {sigma: [0.2, 3], size: [7, 21], anisotropic: 0.357143, p: 0.63}
    - blur: {sigma: [0.2, 3], size: [7, 21], beta: [0.5, 1], anisotropic: 0.2, p: 0.0675}
    - blur: {sigma: [0.2, 3], size: [7, 21], beta: [1, 4], anisotropic: 0.2, p: 0.0675}
    - blur: {sigma: [0.2, 3], size: [7, 21], shape: plateau, anisotropic: 0.2, p: 0.0675}
    - blur: {sigma: [0.2, 3], size: [7, 21], shape: plateau, beta: [1, 2], anisotropic: 0.2, p: 0.0675}
- one_of:
    - resize: {factor: [1, 1.5], method: [area, bilinear, bicubic], p: 0.2}
    - resize: {factor: [0.15, 1], method: [area, bilinear, bicubic], p: 0.7}
    - resize: {factor: 1, method: [area, bilinear, bicubic], p: 0.1}
- one_of:
    - noise: {sigma: [1, 30], grey: 0.4}
    - poisson: {strength: [0.05, 3], grey: 0.4}
- jpeg: {quality: [30, 95]}

# The second round, which is milder and works at about the size of LR.
- one_of:
    - sinc: {cutoff: [0.333333, 1], size: [7, 11], p: 0.0375}
    - sinc: {cutoff: [0.2, 1], size: [13, 21], p: 0.0625}
    - blur: {sigma: [0.2, 1.5], size: [7, 21], anisotropic: 0.357143, p: 0.63}
    - blur: {sigma: [0.2, 1.5], size: [7, 21], beta: [0.5, 1], anisotropic: 0.2, p: 0.0675}
    - blur: {sigma: [0.2, 1.5], size: [7, 21], beta: [1, 4], anisotropic: 0.2, p: 0.0675}
    - blur: {sigma: [0.2, 1.5], size: [7, 21], shape: plateau, anisotropic: 0.2, p: 0.0675}
    - blur: {sigma: [0.2, 1.5], size: [7, 21], shape: plateau, beta: [1, 2], anisotropic: 0.2, p: 0.0675}
  p: 0.8
- one_of:
    - resize: {factor: [1, 1.2], of: lr, method: [area, bilinear, bicubic], p: 0.3}
    - resize: {factor: [0.3, 1], of: lr, method: [area, bilinear, bicubic], p: 0.4}
    - resize: {factor: 1, of: lr, method: [area, bilinear, bicubic], p: 0.3}
- one_of:
    - noise: {sigma: [1, 25], grey: 0.4}
    - poisson: {strength: [0.05, 2.5], grey: 0.4}

# The second JPEG comes after the last resize and its ringing, or before them.
- one_of:
    - all_of:
        - resize: {factor: 1, of: lr, method: [area, bilinear, bicubic]}
        - sinc: {cutoff: [0.333333, 1], size: [7, 21], p: 0.8}
        - jpeg: {quality: [30, 95]}
    - all_of:
        - jpeg: {quality: [30, 95]}
        - resize: {factor: 1, of: lr, method: [area, bilinear, bicubic]}
        - sinc: {cutoff: [0.333333, 1], size: [7, 21], p: 0.8}
- round: {bits: 8}
