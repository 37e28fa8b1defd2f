from pathlib import Path

import pytest

from srdata.base.extras import import_extra
from srdata.errors import MissingExtraError


def test_a_library_that_is_absent_names_its_extra():
    with pytest.raises(MissingExtraError, match=r"`formats` extra.*pip install"):
        import_extra("absent_library", "formats", "HEIC")


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import absent_dependency", "No module named 'absent_dependency'"),
        ("raise ImportError('libx.so: cannot open', name='broken_library')", "libx.so"),
        ("raise ValueError('numpy.dtype size changed')", "ValueError: numpy.dtype size"),
    ],
)
def test_an_installed_library_that_fails_shows_its_cause(code, cause, monkeypatch):
    Path("broken_library.py").write_text(code)
    monkeypatch.syspath_prepend(Path.cwd())
    with pytest.raises(MissingExtraError, match=f"is installed but.*{cause}") as caught:
        import_extra("broken_library", "formats", "HEIC")
    assert "pip install" not in str(caught.value)
