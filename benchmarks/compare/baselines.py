"""Comparisons with an earlier release and with the disk's own limit, which move less with the machine than Hermes."""

import gzip
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from .lab import BINARY, EARLIER_BINARY, Lab, Sample, peer
from .workloads import Comparison, long_transcript, replay

HOLD_OPEN = "import sqlite3, subprocess, sys; (db := sqlite3.connect(sys.argv[1])).execute('SELECT 1 FROM sessions');"
THEN_RUN = "sys.exit(subprocess.call(sys.argv[2:]))"


def earlier_binaries() -> list[str]:
    if EARLIER_BINARY is None:
        print("NOT RUN: the earlier release's side needs its binary in SECATEUR_EARLIER_BIN", file=sys.stderr)
    return [] if EARLIER_BINARY is None else [EARLIER_BINARY]


def write_and_sync(file: Path, pieces: Iterable[bytes]) -> Sample:
    """Appends the pieces to a plain file, with a sync after each."""
    started = time.perf_counter()
    with file.open("wb") as out:
        for piece in pieces:
            out.write(piece)
            out.flush()
            os.fsync(out.fileno())
        return Sample(time.perf_counter() - started, out.tell())


def long_session(lab: Lab) -> Iterator[Comparison]:
    disk, earlier = Comparison("Long session (one sync a message)"), Comparison("Long session (an earlier release)")
    transcript, others = long_transcript(lab), earlier_binaries()
    messages = gzip.decompress(transcript.read_bytes()).splitlines(keepends=True)
    for _ in range(3 * lab.rounds):
        ours = replay(lab, BINARY, transcript)
        disk.add(ours, write_and_sync(lab.new_home(), messages))
        for binary in others:
            earlier.add(ours, replay(lab, binary, transcript))
    yield from (comparison for comparison in (disk, earlier) if comparison.ours)


def dedupe(lab: Lab) -> Iterator[Comparison]:
    disk, earlier = Comparison("dedupe (writing its result once)"), Comparison("dedupe (an earlier release)")
    alone, held = Comparison("dedupe --online (offline)"), Comparison("The same with the store held open (offline)")
    store, others = lab.store("0.22-wal", 13 * lab.scale), earlier_binaries()

    def run(*command: object, flags: Iterable[str] = ()) -> Sample:
        lab.new_home(store)
        return lab.run(*command, "sessions", "dedupe", "--yes", *flags)

    for _ in range(lab.rounds):
        ours, db = run(BINARY), lab.home / "state.db"
        disk.add(ours, write_and_sync(lab.home / "plain", [db.read_bytes()]))
        for binary in others:
            earlier.add(ours, run(binary))
        alone.add(run(BINARY, flags=["--online"]), ours)
        held.add(run(*peer("python"), "-c", HOLD_OPEN + THEN_RUN, db, BINARY, flags=["--online"]), ours)
    yield from (comparison for comparison in (disk, earlier, alone, held) if comparison.ours)


BASELINES: dict[str, Callable[[Lab], Iterator[Comparison]]] = {
    "long-session-baselines": long_session,
    "dedupe-baselines": dedupe,
}
