"""Files that people take for images, archives, datasets or weights, and what they really are."""

import os

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


def lookalike(start: bytes, name: str = "") -> str | None:
    """Return what a file is and the way out, from its first 128 bytes and its name, or None."""
    if start.removeprefix(b"\xef\xbb\xbf").startswith(_LFS_POINTER):
        return (
            "is a Git LFS pointer, not the file itself. Run `git lfs install` and `git lfs pull` "
            "in its repository, or download the real file."
        )
    if start.startswith(b"MATLAB "):
        return (
            "is a MATLAB .mat file, which srdata does not read. Save its images as PNG or TIFF, "
            "with imwrite in MATLAB, or with scipy.io.loadmat and Pillow."
        )
    if start.startswith(b"\x93NUMPY") or (start[:2] == b"PK" and name.lower().endswith(".npz")):
        kind = ".npz archive" if start[:2] == b"PK" else ".npy array"
        return (
            f"is a NumPy {kind}, which srdata does not read. Save its images as PNG or TIFF, "
            "with numpy.load and Pillow."
        )
    return None


def lookalike_at(path: str | os.PathLike[str]) -> str | None:
    try:
        with open(path, "rb") as file:
            return lookalike(file.read(128), os.fspath(path))
    except OSError:
        return None
