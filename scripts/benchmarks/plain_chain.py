"""The peer of degrade.py: Real-ESRGAN's steps as a short script, for one sample on one thread."""

import cv2
import numpy as np

SIDE, LABEL, SCALE = 320, 256, 4
METHODS = (cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_AREA)


def pair(hr: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return an input and its label, from the middle of a square (H, W, 3) of ``SIDE``."""

    def blurred(picture: np.ndarray, widest: float) -> np.ndarray:
        line = cv2.getGaussianKernel(2 * random.integers(3, 11) + 1, random.uniform(0.2, widest))
        return cv2.filter2D(picture, -1, (line @ line.T).astype(np.float32))

    def resized(picture: np.ndarray, factor: float) -> np.ndarray:
        side = int(SIDE * factor)
        return cv2.resize(picture, (side, side), interpolation=METHODS[random.integers(3)])

    def noisy(picture: np.ndarray) -> np.ndarray:
        if random.integers(2):
            return random.poisson(picture.clip(0, 255)).astype(np.float32)
        return picture + 10 * random.standard_normal(picture.shape, np.float32)

    def compressed(picture: np.ndarray) -> np.ndarray:
        quality = [cv2.IMWRITE_JPEG_QUALITY, random.integers(30, 96).item()]
        _, file = cv2.imencode(".jpg", np.rint(picture.clip(0, 255)).astype(np.uint8), quality)
        return cv2.imdecode(file, cv2.IMREAD_COLOR).astype(np.float32)

    ends = random.choice([(1, 1.5), (0.15, 1), (1, 1)], p=[0.2, 0.7, 0.1])
    lr = compressed(noisy(resized(blurred(hr.astype(np.float32), 3), random.uniform(*ends))))
    lr = blurred(lr, 1.5) if random.random() < 0.8 else lr
    lr = noisy(resized(lr, random.uniform(0.3, 1.2) / SCALE))
    lr = compressed(blurred(resized(lr, 1 / SCALE), 1))
    rim = (SIDE - LABEL) // 2
    lr = lr[rim // SCALE : -rim // SCALE, rim // SCALE : -rim // SCALE]
    return lr / 255, hr[rim:-rim, rim:-rim].astype(np.float32) / 255
