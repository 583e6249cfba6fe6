import pytest

from refinterp import progress


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REFINTERP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def announced():
    listener, messages = progress.Listener(), []
    listener.announce = messages.append
    with progress.listening(listener):
        yield messages
