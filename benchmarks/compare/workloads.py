"""The pieces of work on which the two sides are compared."""

import gzip
import itertools
import json
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from .lab import BINARY, EARLIER_BINARY, ROOT, TOOLS, Lab, Sample, peer

SYNCHRONOUS_FULL = 2


@dataclass
class Comparison:
    name: str
    ours: list[Sample] = field(default_factory=list)
    theirs: list[Sample] = field(default_factory=list)
    note: str = ""

    def add(self, ours: Sample, theirs: Sample) -> None:
        self.ours.append(ours)
        self.theirs.append(theirs)

    def ratios(self) -> list[float]:
        return [theirs.seconds / ours.seconds for ours, theirs in zip(self.ours, self.theirs, strict=True)]

    def is_lower_bound(self) -> bool:
        return any(sample.stopped for sample in self.theirs)


def file_size(lab: Lab) -> str:
    return f"{(lab.home / 'state.db').stat().st_size / 1e6:,.1f} MB"


def long_session_arguments(lab: Lab) -> list[object]:
    size = ["--sessions", 1, "--messages", 2000 * lab.scale, "--transcripts", lab.transcripts]
    return [*peer("python"), TOOLS / "grow_store.py", lab.new_home(), *size]


def long_transcript(lab: Lab) -> Path:
    lab.run(*long_session_arguments(lab), "--only-write", lab.folder / "long.jsonl.gz")
    return lab.folder / "long.jsonl.gz"


def replay(lab: Lab, binary: object, transcript: Path) -> Sample:
    done = lab.run(binary, "context", "replay", transcript, "--prune-tokens", 12000, "--json", "--db", lab.new_home())
    return replace(done, seconds=json.loads(done.output)["seconds"])


def long_session(lab: Lab) -> Iterator[Comparison]:
    """Both sides report the time spent in appends and prunes, without their start-up."""
    whole, commit, transcript = Comparison("Long session"), Comparison("One prune commit"), long_transcript(lab)
    for _ in range(lab.rounds):
        ours = replay(lab, BINARY, transcript)
        our_report, our_size = json.loads(ours.output), file_size(lab)
        our_commit = Sample(our_report["commit_seconds"] / our_report["commits"])
        theirs = lab.run_patiently(*long_session_arguments(lab))
        whole.note = f"file {our_size} against {file_size(lab)}"
        if theirs.stopped:
            whole.note += f" so far; our commit takes {our_commit.seconds * 1000:.3g} ms"
        else:
            report = json.loads(theirs.output.splitlines()[-1])
            if (report["journal_mode"], report["synchronous"]) != ("wal", SYNCHRONOUS_FULL):
                raise SystemExit(f"Hermes does not sync as we do: {report}")
            theirs = replace(theirs, seconds=report["append_s"] + report["prune_commit_s"] + report["prune_noop_s"])
            commit.add(our_commit, Sample(report["prune_commit_s"] / report["prune_commits"]))
        whole.add(ours, theirs)
    yield from (comparison for comparison in (whole, commit) if comparison.ours)


def python_append(lab: Lab) -> Iterator[Comparison]:
    comparison, transcript = Comparison("Python append (SQLiteSession)"), long_transcript(lab)
    size = ["--messages", 2000 * lab.scale, "--work-dir", lab.home]
    for _ in range(lab.rounds):
        report = json.loads(lab.run(sys.executable, ROOT / "benchmarks/python_append.py", transcript, *size).output)
        comparison.add(*(Sample(report[side]["mean_ms"] / 1000) for side in ("secateur_session", "sqlite_session")))
    yield comparison


def rewrite(lab: Lab, name: str, store: Path, our_command: list[str], their_command: list[str]) -> Comparison:
    comparison = Comparison(name)
    for _ in range(lab.rounds):
        lab.new_home(store)
        before = file_size(lab)
        ours, our_size = lab.run(BINARY, "sessions", *our_command), file_size(lab)
        lab.new_home(store)
        comparison.add(ours, lab.run_patiently(*peer("hermes"), "sessions", *their_command))
        comparison.note = f"{before} to {our_size}, against {file_size(lab)}"
    return comparison


def dedupe(lab: Lab) -> Iterator[Comparison]:
    store = lab.store("0.22-wal", 13 * lab.scale)
    comparison = rewrite(lab, "dedupe (Hermes's optimize)", store, ["dedupe", "--yes"], ["optimize"])
    yield comparison
    lab.new_home(store)
    full_reports = [lab.run(BINARY, "sessions", "stats") for _ in range(lab.rounds)]
    yield Comparison("Full stats (Hermes's optimize)", full_reports, comparison.theirs)


def optimize_storage(lab: Lab) -> Iterator[Comparison]:
    command = ["optimize-storage", "--yes"]
    yield rewrite(lab, "optimize-storage", lab.store("0.19", 2 * lab.scale), command, command)


GROW_ONE_SESSION = """
import pathlib, sys
from hermes_state import SessionDB
db = SessionDB(db_path=pathlib.Path(sys.argv[1]))
(session,) = db._conn.execute("SELECT id FROM sessions ORDER BY message_count DESC").fetchone()
for turn in range(2):
    db.append_message(session, "user", f"one more thing, number {turn}")
    db.archive_and_compact(session, db.get_messages(session))
db.close()
"""


def tidy(lab: Lab) -> Iterator[Comparison]:
    """The peer optimizes the store as it was before any tidy."""
    store, comparison = lab.store("0.22-wal", 13 * lab.scale), Comparison("Second tidy (Hermes's optimize)")
    for _ in range(lab.rounds):
        lab.new_home(store)
        theirs = lab.run_patiently(*peer("hermes"), "sessions", "optimize")
        db = lab.new_home(store)
        (lab.home / "config.yaml").write_text("sessions: {auto_prune: false}")
        lab.run(BINARY, "sessions", "tidy", "--yes")
        lab.run(*peer("python"), "-c", GROW_ONE_SESSION, db)
        ours = lab.run(BINARY, "sessions", "tidy", "--yes", "--json")
        comparison.add(ours, theirs)
        comparison.note = f"{sum(step['rows'] for step in json.loads(ours.output)['steps']):,} rows removed"
    yield comparison


def recover(lab: Lab) -> Iterator[Comparison]:
    """One round, as Hermes takes minutes. Both tools get every message back from this kind of damage."""
    source = lab.new_home().with_name("damaged.db")
    lab.run(sys.executable, TOOLS / "damage_store.py", lab.store("0.22-wal", 13 * lab.scale), source, "stale-wal")
    arguments = ["sessions", "recover", "--source", source, "--allow-partial", "--output"]
    ours = lab.run(BINARY, *arguments, lab.home / "ours.db")
    yield Comparison("recover", [ours], [lab.run_patiently(*peer("hermes"), *arguments, lab.home / "theirs.db")])


def quick_commands(lab: Lab) -> Iterator[Comparison]:
    lab.new_home(lab.store("0.22-wal", 13 * lab.scale))
    for command in ["sessions stats --quick", "sessions list", "config get compression.protect_last_n"]:
        comparison, words = Comparison(command.removeprefix("sessions ").split(" compression")[0]), command.split()
        for _ in range(1 + 3 * lab.rounds):
            theirs = lab.run(*peer("hermes"), *(word for word in words if word != "--quick"))
            comparison.add(lab.run(BINARY, *words), theirs)
        # Hermes's first start in a home also sets the home up.
        yield replace(comparison, ours=comparison.ours[1:], theirs=comparison.theirs[1:])


def search(lab: Lab) -> Iterator[Comparison]:
    store = lab.new_home(lab.store("0.22-wal", 13 * lab.scale))
    names = {"indexed": "Search that the index answers", "deep": "Deep scan of tool text"}
    comparisons = {kind: Comparison(name) for kind, name in names.items()}
    for _ in range(lab.rounds):
        timer = [*peer("python"), Path(__file__).with_name("search_timer.py"), store]
        for kind, (ours, theirs) in json.loads(lab.run(*timer).output).items():
            comparisons[kind].add(Sample(ours), Sample(theirs))
    yield from comparisons.values()


def import_again(lab: Lab) -> Iterator[Comparison]:
    """The peer is our own first import, of 1,000 logs that are copies of the recorded ones under new ids."""
    comparison, logs = Comparison("Import again (the first import)"), lab.folder / "logs"
    recorded = [path.read_text() for path in sorted((lab.transcripts.parent / "native" / "claude-code").iterdir())]
    shutil.rmtree(logs, ignore_errors=True)
    logs.mkdir(parents=True)
    for number in range(1000 * lab.scale):
        text = re.sub(r'"sessionId":"[^"]*"', f'"sessionId":"s{number}"', recorded[number % len(recorded)])
        (logs / f"s{number}.jsonl").write_text(text)
    lab.new_home()
    first = lab.run(BINARY, "sessions", "import", logs)
    for number in range(lab.rounds):
        with (logs / f"s{number}.jsonl").open("a") as log:
            log.write("\n" + json.dumps({"type": "user", "message": {"role": "user", "content": "one more thing"}}))
        comparison.add(lab.run(BINARY, "sessions", "import", logs), first)
    yield comparison


def frozen_search(lab: Lab) -> Iterator[Comparison]:
    """The peer is the release in SECATEUR_EARLIER_BIN. Each side searches a cold file that it has written itself."""
    if EARLIER_BINARY is None:
        print("NOT RUN: frozen-search needs SECATEUR_EARLIER_BIN, the binary of an earlier release", file=sys.stderr)
        return
    chats, store = lab.folder / "distinct.jsonl", lab.folder / f"distinct-times-{lab.scale}.db"
    if not store.exists():
        write_distinct_chats(lab.transcripts, chats, 10**9 * lab.scale)
        lab.run(BINARY, "sessions", "import", chats, "--db", store)
    sides, sizes = [], []
    for binary in (BINARY, EARLIER_BINARY):
        cold = lab.new_home(store).with_suffix(".db.cold")
        lab.run(binary, "sessions", "freeze", "--all", "--yes")
        sizes.append(f"{cold.stat().st_size / chats.stat().st_size:.0%}")
        sides.append(
            [lab.run(binary, "sessions", "search", "--frozen", "marigolds") for _ in range(1 + lab.rounds)][1:]
        )
    note = f"cold file {sizes[0]} of the JSON, against {sizes[1]}"
    yield Comparison("Frozen search (an earlier release)", sides[0], sides[1], note)


def write_distinct_chats(transcripts: Path, out: Path, size: int) -> None:
    """Repeats the transcripts, with a number in each text, so that the cold file cannot store any text only once."""
    recorded = [gzip.decompress(path.read_bytes()).splitlines() for path in sorted(transcripts.glob("*.jsonl.gz"))]
    with out.open("w") as file:
        for number, lines in enumerate(itertools.cycle(recorded)):
            messages = [message | {"content": f"{number} {message['content']}"} for message in map(json.loads, lines)]
            print(json.dumps({"messages": messages}), file=file)
            if file.tell() >= size:
                return


WORKLOADS: dict[str, Callable[[Lab], Iterator[Comparison]]] = {
    "long-session": long_session,
    "python-append": python_append,
    "dedupe": dedupe,
    "optimize-storage": optimize_storage,
    "tidy": tidy,
    "recover": recover,
    "quick-commands": quick_commands,
    "search": search,
    "import-again": import_again,
    "frozen-search": frozen_search,
}
