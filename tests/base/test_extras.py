from pathlib import Path

import pytest

from srdata.base.extras import import_extra
from srdata.errors import MissingExtraError


@pytest.mark.parametrize(
    ("installed", "way_out"),
    [
        (["srdata-toolkit"], 'Run `pip install "srdata-toolkit[formats]"`.'),
        ([], """Run `pip install ".[formats]"` in srdata's source folder."""),
    ],
    ids=["installed", "run from its source folder"],
)
def test_a_library_that_is_absent_names_its_extra(installed, way_out, monkeypatch):
    monkeypatch.setattr("importlib.metadata.distributions", lambda name: installed)
    with pytest.raises(MissingExtraError, match="HEIC needs the `formats` extra") as caught:
        import_extra("absent_library", "formats", "HEIC")
    assert str(caught.value).endswith(way_out)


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
