import pytest

from srdata.training import trainer


@pytest.fixture(autouse=True)
def quick_pictures(monkeypatch):
    """Drawing takes longer than most of these runs, so a line of text stands in for the curve."""
    monkeypatch.setattr(
        trainer, "draw", lambda curves: f"Software\0srdata figure {curves}".encode()
    )
