"""Kills each writing command at random points, fails its writes and syncs, fills its disk, and cuts its power.

    PYTHONPATH=tests python tests/faults/harness.py --faults 1000 [--seed N] [--only NAME] [--kind fill]

After each fault: our read-only commands work, the store is in a state that the command allows, acknowledged appends
are there, real Hermes opens it, and a rerun finishes and clears our leftovers. It works on a small tmpfs of its own.
"""

import argparse
import collections
import functools
import json
import os
import random
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from faults.power import TRACER, Trace
from faults.scenarios import OPEN, OTHER_MODE, SCENARIOS
from support import BINARY, SAMPLE, Hermes, copy_store, query, run

KINDS = ["kill", "tear", "fail", "fill", "power"]
JOURNAL_MODES = {"wal": "0.22-wal", "delete": "0.22"}
READERS = [["sessions", "stats"], ["sessions", "list"], ["sessions", "search", "tests"], ["context", "show", OPEN]]
SESSION_COLUMNS = ["id", "message_count", "archived", "ended_at", "model_config", "title", "pinned"]
NOT_LEFTOVERS = re.compile(r".*(-wal|-shm|-journal|\.undo|\.lock|\.replaced-.*)$")
NAMES_A_FULL_DISK = re.compile("disk is full|No space left|no storage space|too little free space")
OPEN_IN_HERMES = """
import logging, pathlib, sys
from hermes_state import SessionDB
logging.disable(logging.WARNING)
for path in sys.stdin:
    db = SessionDB(db_path=pathlib.Path(path.strip()))
    replayed = db.get_messages_as_conversation(sys.argv[1])
    db.close()
    print(len(replayed), flush=True)
"""


class Broken(Exception):
    """The product broke a promise."""


def require(holds, promise):
    if not holds:
        raise Broken(promise)


def state_of(home, renumbers):
    """What a user has: each session's rows, wherever they are kept, and the files that commands write."""
    parts = collections.defaultdict(set)
    place = "row_number() OVER (PARTITION BY session_id ORDER BY id)" if renumbers else "id"
    for prefix, db in [("", home / "state.db"), ("backup of ", home / "out.db")]:
        if not db.exists():
            continue
        with closing(sqlite3.connect(db)) as connection:
            connection.text_factory = bytes
            names = {row[1].decode() for row in connection.execute("PRAGMA table_info(sessions)")}
            columns = ", ".join(name for name in SESSION_COLUMNS if name in names)
            for row in connection.execute(f"SELECT {columns} FROM sessions"):
                parts[prefix + row[0].decode()].add(("session", *row))
            # Each run writes a summary at another time.
            time = "CASE WHEN content LIKE '[CONTEXT SUMMARY]:%' THEN 0 ELSE timestamp END"
            columns = f"session_id, {place}, role, content, tool_calls, {time}, active, compacted"
            for row in connection.execute(f"SELECT {columns} FROM messages"):
                parts[prefix + row[0].decode()].add(("message", *row))
    for file in filter(Path.exists, [home / "out.jsonl", home / "config.yaml"]):
        parts[file.name].add(("file", file.read_bytes()))
    if (home / "state.db.cold").exists():
        export = [BINARY, "--db", home / "state.db", "sessions", "export", "-"]
        exported = subprocess.run(export, env={"HOME": home}, capture_output=True, text=True)
        require(exported.returncode == 0, f"the export failed: {exported.stderr}")
        for session in map(json.loads, exported.stdout.split("\n")[:-1]):
            parts["text of " + session["id"]] = {("text", json.dumps(m["content"])) for m in session["messages"]}
    return dict(parts)


def texts_in(state):
    """The sessions that a state holds in either place."""
    return {part.removeprefix("text of ") for part in state if part[0].isdigit() or part.startswith("text of ")}


class Case:
    """One command on one kind of store, with the outcome of a clean run."""

    def __init__(self, bench, name, journal_mode):
        self.bench, self.name, self.scenario = bench, f"{name} ({journal_mode})", SCENARIOS[name]
        [other_mode] = JOURNAL_MODES.keys() - {journal_mode}
        self.arguments = [other_mode if word == OTHER_MODE else word for word in self.scenario.arguments]
        self.release = "0.22" if self.scenario.old_layout else JOURNAL_MODES[journal_mode]
        self.template = Path(tempfile.mkdtemp(dir=bench.folder))
        db = copy_store(bench.grown("0.19" if self.scenario.old_layout else self.release), self.template)
        query(db, "UPDATE sessions SET model_config = NULL")
        self.scenario.prepare(db)
        assert query(db, f"PRAGMA journal_mode = {journal_mode}") == [(journal_mode,)]
        self.old = state_of(self.template, self.scenario.renumbers)

        log = bench.folder / "operations"
        log.unlink(missing_ok=True)
        self.reset()
        done = self.run(FAULT_LOG=str(log))
        assert done.returncode == 0, f"{self.name}: {done.stderr}"
        self.new, self.files = self.state(), self.files_in_home()
        # Page writes outnumber all else, so faults are spread over the kinds of operation and file instead.
        self.points = collections.defaultdict(list)
        for number, line in enumerate(log.read_text().splitlines()):
            self.points[line].append(number)

    @functools.cached_property
    def trace(self):
        log, replayed = self.bench.folder / "trace", self.bench.folder / "replayed"
        self.reset()
        assert self.run(tracer=[*TRACER, log]).returncode == 0
        trace = Trace(self.template, self.bench.home, log)
        trace.build(trace.steps, replayed)
        # If the command changed a file by a call that the trace ignores, the two would differ.
        run(["diff", "-r", "-x", "*-shm", replayed, self.bench.home])
        shutil.rmtree(replayed)
        return trace

    def points_for(self, kind):
        if kind != "power":
            return self.points
        points = collections.defaultdict(list)
        for number, step in enumerate(self.trace.steps):
            points[f"{step.kind} {step.path}"].append(number)
        # A quarter of the cuts come after the command has reported success, when all must be on the disk.
        return points | {f"the end, {number}": [len(self.trace.steps)] for number in range(len(points) // 3 + 1)}

    def reset(self):
        shutil.rmtree(self.bench.home, ignore_errors=True)
        shutil.copytree(self.template, self.bench.home)

    def state(self):
        return state_of(self.bench.home, self.scenario.renumbers)

    def files_in_home(self):
        return {file.name for file in self.bench.home.iterdir() if not NOT_LEFTOVERS.match(file.name)}

    def run(self, arguments=None, tracer=(), store="state.db", **fault):
        home = self.bench.home
        env = {"HOME": str(home), "HERMES_HOME": str(home), "TMPDIR": str(self.bench.disk), "PATH": os.defpath}
        if fault:
            env |= {"LD_PRELOAD": str(self.bench.shim), "FAULT_FOLDER": str(self.bench.disk), **fault}
        command = [*tracer, BINARY, "--db", store, "--yes", *(arguments or self.arguments)]
        with ExitStack() as stack:
            if self.scenario.beside_holder:
                stack.enter_context(open(home / "state.db"))
            options = {"input": self.scenario.stdin, "capture_output": True, "text": True, "timeout": 120}
            return subprocess.run(command, env=env, cwd=home, **options)

    def lose_power(self, point, rng, plant):
        trace = self.trace
        shutil.rmtree(self.bench.home)
        trace.build(trace.after_cut(point, rng, plant), self.bench.home)
        return subprocess.CompletedProcess([], 0 if point == len(trace.steps) else -9, trace.output_before(point), "")

    def suffer(self, kind, point, rng, plant=None):
        """Returns how the command ended."""
        if kind == "power":
            done = self.lose_power(point, rng, plant)
        else:
            self.reset()
            done = self.run(FAULT_KIND=kind, FAULT_AT=str(point), **({"FAULT_PLANT": plant} if plant else {}))
        (self.bench.disk / "filler").unlink(missing_ok=True)
        require(done.returncode in ((0, 1) if kind in ("fail", "fill") else (-9, 0)), f"it crashed: {done.stderr}")
        if kind == "fill" and done.returncode:
            require(NAMES_A_FULL_DISK.search(done.stderr), f"the full disk was not named: {done.stderr}")
        require(self.bench.hermes_replays(self.release), "Hermes cannot open the store")
        self.check_rerun(self.check_state(done))
        return {-9: "killed", 0: "finished", 1: "refused"}[done.returncode]

    def check_state(self, done):
        for reader in READERS:
            read = self.run(reader)
            require(read.returncode == 0, f"`{' '.join(reader)}` failed: {read.stderr}")
        now = self.state()
        require(self.scenario.holds(self.old, self.comparable(now), self.new), "the state is neither old nor new")
        require(texts_in(self.old) & texts_in(self.new) <= texts_in(now), "a session is in neither place")
        require(done.returncode or self.scenario.repeats or now == self.new, "it reported success, but is not done")
        stored = {row[4] for row in now[OPEN] if row[0] == "message"}
        for reply in map(json.loads, done.stdout.splitlines() if self.scenario.stdin else []):
            require("error" in reply or f"acknowledged {reply['id']}".encode() in stored, "an append was lost")
        if self.name.startswith("dedupe") and now != self.old:
            undone = [self.run(["sessions", "undo", file]) for file in self.bench.home.glob("*.undo")]
            require(self.state() == self.old, f"the rows that are gone cannot be put back: {undone}")
            now = self.old
        backups = [*self.bench.home.glob("backups/*.db"), *self.bench.home.glob("out.db")]
        require(backups or done.returncode or "--backup-to" not in self.arguments, "the backup is missing")
        for backup in backups:
            check = self.run(["sessions", "check"], store=backup)
            require(check.returncode == 0, f"{backup.name} is not sound: {check.stdout}{check.stderr}")
        return now

    def comparable(self, state):
        """Whether a cold file exists yet, or still, is no part of the state; what it holds is."""
        known = self.old | self.new
        for part in [part for part in known if part.startswith("text of ") and part not in state]:
            if part.removeprefix("text of ") in state and part in self.old and part in self.new:
                state = state | {part: known[part]}
        return state

    def check_rerun(self, interrupted_state):
        rerun = self.run()
        require(rerun.returncode == 0 or interrupted_state == self.new, f"the rerun failed: {rerun.stderr}")
        require(self.scenario.repeats or self.state() == self.new, "the rerun did not finish the work")
        # `recover` refuses to run again once its report is there, and so clears nothing.
        left = set() if rerun.returncode and self.arguments[1:2] == ["recover"] else self.files_in_home() - self.files
        require(not left, f"left behind: {left}")
        check = self.run(["sessions", "check"])
        require(check.returncode == 0, f"`sessions check` found: {check.stdout}{check.stderr}")


class Bench:
    """The tmpfs, the shim, the stores that Hermes grew, and a Hermes of each kind waiting to open one."""

    def __init__(self, folder):
        self.folder, self.disk, self.shim, self.peers = folder, folder / "disk", folder / "shim.so", {}
        self.home = self.disk / "home"
        self.disk.mkdir()
        run(["mount", "-t", "tmpfs", "-o", "size=96m", "faults", self.disk])
        run(["cc", "-shared", "-fPIC", "-o", self.shim, Path(__file__).with_name("shim.c"), "-ldl"])

    def grown(self, release):
        db = self.folder / release / "state.db"
        if not db.exists():
            size = ["--sessions", 3, "--messages", 60, "--prune-tokens", 3000, "--transcripts", SAMPLE.parent]
            Hermes(release).tool("grow_store.py", db, "--mixed", *size)
        return db

    def hermes_replays(self, release):
        scratch = self.folder / "hermes"
        if release not in self.peers:
            command = [Hermes(release).bin / "python", "-c", OPEN_IN_HERMES, OPEN]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
            self.peers[release] = subprocess.Popen(command, env={"HOME": scratch, "HERMES_HOME": scratch}, **pipes)
        db = copy_store(self.home / "state.db", Path(tempfile.mkdtemp(dir=self.folder)))
        print(db, file=self.peers[release].stdin)
        replayed = self.peers[release].stdout.readline()
        shutil.rmtree(db.parent, ignore_errors=True)
        if not replayed:
            del self.peers[release]
        return replayed and int(replayed) > 0

    def close(self):
        for peer in self.peers.values():
            peer.communicate()
        run(["umount", self.disk])


def campaign(bench, args):
    rng, endings, broken, cases = random.Random(args.seed), collections.Counter(), [], {}
    keys = [(name, mode) for name in args.only or SCENARIOS for mode in args.journal_mode or JOURNAL_MODES]
    for number in range(args.faults):
        key = keys[number % len(keys)]
        case = cases.get(key) or cases.setdefault(key, Case(bench, *key))
        kind = rng.choice(args.kind or KINDS)
        operation, points = rng.choice(list(case.points_for(kind).items()))
        point = rng.choice(points)
        try:
            endings[f"{kind}: {case.suffer(kind, point, rng, args.plant)}"] += 1
        except (Broken, sqlite3.DatabaseError) as error:
            where = operation.replace(f"{bench.disk}/", "")
            broken.append(f"{case.name}, {kind} at operation {point} ({where}): {error}")
            print(broken[-1], file=sys.stderr)
    return {"faults": args.faults, "endings": dict(sorted(endings.items())), "broken": broken}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", action="append", choices=SCENARIOS)
    parser.add_argument("--kind", action="append", choices=KINDS)
    parser.add_argument("--journal-mode", action="append", choices=JOURNAL_MODES)
    parser.add_argument("--plant", metavar="ENDING", help="a bug: lose these files' writes, or for power their syncs")
    parser.add_argument("--in-namespace", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not args.in_namespace:
        private = ["unshare", "--mount", "--net", "--map-root-user"]
        os.execvp(private[0], [*private, sys.executable, *sys.argv, "--in-namespace"])
    with tempfile.TemporaryDirectory() as folder, closing(Bench(Path(folder).resolve())) as bench:
        report = campaign(bench, args)
    print(json.dumps(report, indent=2))
    sys.exit(1 if report["broken"] else 0)


if __name__ == "__main__":
    main()
