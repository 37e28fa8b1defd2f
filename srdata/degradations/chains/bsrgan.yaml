# BSRGAN's blurs, resizes, noise and JPEG in a random order (Zhang et al. 2021), as it has them at x4.

- one_of:
    - all_of:
        - shuffle:
            # The authors draw an oblong kernel's variances evenly. These sigmas have the same mean.
            - &blur
              one_of:
                - blur: {sigma: [0, 2.8], size: [7, 25]}
                - blur: {sigma: [0.94, 2.83], size: [7, 25], anisotropic: 1}
            - *blur
            # They shrink by a number from 1 to 8, or blur and then take every fourth pixel.
            - one_of:
                - resize: {factor: [0.5, 1], method: &methods [area, bilinear, bicubic], p: 0.107143}
                - resize: {factor: [1, 1.8], of: lr, method: *methods, p: 0.214286}
                - resize: {factor: [0.5, 0.9], of: lr, method: *methods, p: 0.428571}
                - all_of:
                    - blur: {sigma: [0.1, 2.4], size: 25}
                    - resize: {factor: 1, of: lr, method: bilinear}
            - &to_lr
              resize: {factor: 1, of: lr, method: *methods}
            - &noise
              one_of:
                - noise: {sigma: [2, 25], grey: 0.5, p: 0.8}
                - all_of:  # Noise whose channels are partly alike.
                    - noise: {sigma: [10, 20]}
                    - noise: {sigma: [5, 12], grey: 1}
            - &jpeg
              jpeg: {quality: [30, 95], p: 0.9}
      p: 0.75

    # A quarter of the pictures are first shrunk to twice the size of LR, and then treated as at x2.
    - all_of:
        - resize: {factor: 2, of: lr, method: [matlab, matlab, matlab, area, bilinear, bicubic]}
        - shuffle:
            - &smaller_blur
              one_of:
                - blur: {sigma: [0, 2.4], size: [7, 25]}
                - blur: {sigma: [0.82, 2.45], size: [7, 25], anisotropic: 1}
            - *smaller_blur
            - one_of:
                - resize: {factor: [1, 1.8], of: lr, method: *methods, p: 0.25}
                - resize: {factor: [0.5, 0.9], of: lr, method: *methods, p: 0.5}
                - all_of:
                    - blur: {sigma: [0.1, 1.2], size: 25}
                    - resize: {factor: 1, of: lr, method: bilinear}
            - *to_lr
            - *noise
            - *jpeg
- jpeg: {quality: [30, 95]}
