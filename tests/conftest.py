import fcntl
import os

import pytest
from support import RELEASES, TRANSCRIPTS, Hermes, copy_store


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for test in items:
        if {"grow", "replayed"} & set(test.fixturenames):
            test.add_marker("recorded")


@pytest.fixture(params=RELEASES)
def hermes(request):
    return Hermes(request.param)


@pytest.fixture
def hermes_22():
    return Hermes("0.22-wal")


@pytest.fixture
def grow(tmp_path_factory):
    """Gives a private copy of a mixed store that a release grew from the real transcripts, once for each run."""
    base = tmp_path_factory.getbasetemp()
    cache = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def grow(hermes, sessions=4, messages=200):
        name = f"grown-{hermes.release}-{sessions}-{messages}"
        with open(cache / f"{name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (cache / name).exists():
                size = ["--sessions", sessions, "--messages", messages, "--transcripts", TRANSCRIPTS / "chat"]
                hermes.tool("grow_store.py", cache / f"{name}.draft" / "state.db", "--mixed", *size)
                (cache / f"{name}.draft").rename(cache / name)
        return copy_store(cache / name / "state.db", tmp_path_factory.mktemp("home"))

    return grow
