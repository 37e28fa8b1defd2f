"""Files that people take for images, archives, datasets or weights, and what they really are."""

import os

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_AS_IMAGES = "save each image in a .npy file of its own with numpy.save"


def lookalike(start: bytes, name: str = "", convert: str = _AS_IMAGES) -> str | None:
    """Return what a file is and the way out, from its first 128 bytes and its name, or None.

    ``convert`` says what to do with the arrays of a MATLAB or NumPy file.
    """
    if start.removeprefix(b"\xef\xbb\xbf").startswith(_LFS_POINTER):
        return (
            "is a Git LFS pointer, not the file itself. Run `git lfs install` and `git lfs pull` "
            "in its repository, or download the real file."
        )
    if start.startswith(b"MATLAB "):
        kind, load = "MATLAB .mat file", "scipy.io.loadmat"
    elif start.startswith(b"\x93NUMPY") and convert == _AS_IMAGES:
        return (
            "is a NumPy .npy array. If it holds an image, give it to `srdata prepare "
            "--images-dir`, under a name that ends in .npy."
        )
    elif start.startswith(b"\x93NUMPY"):
        kind, load = "NumPy .npy array", "numpy.load"
    elif start.startswith(b"PK") and name.lower().endswith(".npz"):
        kind, load = "NumPy .npz archive", "numpy.load"
    else:
        return None
    return f"is a {kind}, which srdata cannot use here. Open it with {load}, and {convert}."


def lookalike_at(path: str | os.PathLike[str], convert: str = _AS_IMAGES) -> str | None:
    try:
        with open(path, "rb") as file:
            return lookalike(file.read(128), os.fspath(path), convert)
    except OSError:
        return None
