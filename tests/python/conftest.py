import pytest
from support import BINARY

from secateur import Store


@pytest.fixture(autouse=True)
def binary(monkeypatch):
    assert BINARY.is_file(), f"{BINARY} is missing: run `cargo build`"
    monkeypatch.setenv("SECATEUR_BIN", str(BINARY))


@pytest.fixture
def store(binary, tmp_path):
    """A new store with the empty session `s`."""
    with Store(tmp_path / "state.db") as store:
        store.create_session("s")
        yield store
