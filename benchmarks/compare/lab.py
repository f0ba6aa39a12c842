"""Running one program and measuring it, and growing the stores to run it on."""

import os
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / "tests" / "tools"
BINARY = Path(os.environ.get("SECATEUR_BIN", ROOT / "target" / "release" / "secateur"))
EARLIER_BINARY = os.environ.get("SECATEUR_EARLIER_BIN")
PEERS = Path(os.environ.get("HERMES_PEERS", ROOT / "target" / "peers"))
# Hermes may probe the network.
OFFLINE = ["unshare", "--net", "--map-root-user"]
TIMED_OUT = 124


@dataclass(frozen=True)
class Sample:
    seconds: float
    bytes_written: int = 0
    peak_memory: int = 0
    output: str = ""
    stopped: bool = False


def peer(program: str, release: str = "0.22-wal") -> list[object]:
    return [*OFFLINE, PEERS / f"hermes-{release}" / "bin" / program]


@dataclass(frozen=True)
class Lab:
    folder: Path
    transcripts: Path
    scale: int
    rounds: int
    patience: float

    @property
    def home(self) -> Path:
        return self.folder / "home"

    def run(self, *command: object) -> Sample:
        """GNU time reads the memory, since a child of Python would start with Python's own."""
        paths = {"HOME": self.home, "HERMES_HOME": self.home, "SECATEUR_BIN": BINARY, "PYTHONPATH": ROOT / "python"}
        environment = os.environ | {name: str(path) for name, path in paths.items()}
        with tempfile.NamedTemporaryFile("r") as usage:
            measured = ["time", "--quiet", "--format", "%M %O", "--output", usage.name, *map(str, command)]
            started = time.perf_counter()
            done = subprocess.run(measured, env=environment, capture_output=True, text=True)
            seconds = time.perf_counter() - started
            if done.returncode not in (0, TIMED_OUT):
                raise SystemExit(f"{command} failed:\n{done.stdout}{done.stderr}")
            kibibytes, blocks = map(int, usage.read().split())
        return Sample(seconds, blocks * 512, kibibytes * 1024, done.stdout, done.returncode == TIMED_OUT)

    def run_patiently(self, *command: object) -> Sample:
        return self.run("timeout", self.patience, *command)

    def new_home(self, store: Path | None = None) -> Path:
        """An empty home, or one with a copy of a store that is already on disk."""
        shutil.rmtree(self.home, ignore_errors=True)
        self.home.mkdir(parents=True)
        if store:
            shutil.copyfile(store, self.home / "state.db")
        os.sync()
        if store:
            # Otherwise the original competes with its copy for the page cache, which slows the side that runs first.
            with store.open("rb") as original:
                os.posix_fadvise(original.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return self.home / "state.db"

    def store(self, release: str, times: int) -> Path:
        """The mixed store as that release grows it, with each session cloned."""
        store = self.folder / f"mixed-{release}-times-{times}.db"
        if not store.exists():
            if times == 1:
                size = ["--sessions", 10, "--messages", 600, "--mixed", "--transcripts", self.transcripts]
                self.run(*peer("python", release), TOOLS / "grow_store.py", self.new_home(), *size)
            else:
                copy = self.new_home(self.store(release, 1))
                self.run(*peer("python", release), TOOLS / "multiply_store.py", copy, times)
            (self.home / "state.db").rename(store)
        return store
