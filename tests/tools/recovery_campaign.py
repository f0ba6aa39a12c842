"""Damages a store in every way, recovers it, and prints how that compares with the limit and with Hermes.

    PYTHONPATH=tests:tests/tools python tests/tools/recovery_campaign.py STORE RELEASE [--seeds 10] [--with-hermes]

RELEASE is the Hermes that must resume each result: 0.19, 0.22 or 0.22-wal. The exit status is 1 if a recovery is over
half a point below the limit, invents or revives a row, calls a changed session exact, or is not resumed.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from damage_store import KINDS, damage
from recovery_judge import Judge
from support import BINARY, Hermes, query

RESUME_ALL = """
    result = []
    for path in paths:
        store = SessionDB(db_path=pathlib.Path(path))
        for (session,) in store._conn.execute("SELECT id FROM sessions").fetchall():
            store.get_messages_as_conversation(session)
            store.get_messages(session)
        store.create_session("after-recovery", "cli")
        store.append_message("after-recovery", "user", "recoveredword")
        for index in ("messages_fts", "messages_fts_trigram"):
            store._conn.execute(f"INSERT INTO {index}({index}, rank) VALUES ('integrity-check', 1)")
        checked = store._conn.execute("PRAGMA quick_check").fetchone()[0]
        result.append(checked == "ok" and len(store.search_messages("recoveredword")) == 1)
        store.close()
"""


def recover(judge, damaged, kind):
    """Returns our figures, and what is wrong with the result."""
    files = {file: file.read_bytes() for file in damaged.parent.iterdir()}
    output = damaged.parent.with_suffix(".db")
    command = [BINARY, "--db", damaged, "--json", "sessions", "recover", "--output", output]
    done = subprocess.run(command, capture_output=True, text=True)
    if not output.exists():
        return (0, 0, 0), [done.stderr]
    report, (share, invented, right) = json.loads(done.stdout), judge.score(output)
    exact = {session["id"] for session in report["sessions"] if session["state"] == "exact"} & judge.truth.live.keys()
    faults = {
        f"{share:.2f}% is too far below the limit": share < judge.limit(damaged, kind) - 0.5,
        f"rows {invented[:5]} are invented or revived": invented,
        f"{sorted(exact - right)} are called exact, but their transcripts differ": exact - right,
        "messages are lost, but the exit status is 0": share < 100 and done.returncode == 0,
        "the source has changed": files != {file: file.read_bytes() for file in damaged.parent.iterdir()},
    }
    return (share, len(right), len(invented)), [fault for fault, applies in faults.items() if applies]


def recover_with_hermes(judge, damaged):
    hermes, output = Hermes("0.22-wal"), damaged.with_name("by-hermes.db")
    arguments = ["sessions", "recover", "--source", damaged, "--output", output, "--allow-partial"]
    home = {"HOME": damaged.parent / "home", "HERMES_HOME": damaged.parent / "home", "PATH": "/usr/bin:/bin"}
    subprocess.run([*hermes.offline, hermes.bin / "hermes", *arguments], env=home, capture_output=True)
    share, invented, right = judge.score(output) if output.exists() else (0, [], [])
    return share, len(right), len(invented)


def campaign(store, release, seeds, with_hermes=False, kinds=KINDS):
    """Prints a table row for each kind of damage, and returns the faults."""
    assert query(store, "PRAGMA wal_checkpoint(TRUNCATE)")[0][0] == 0
    judge, faults = Judge(store), []

    def cell(figures):
        share, right, invented = zip(*figures, strict=True)
        transcripts = 100 * statistics.mean(right) / len(judge.truth.live)
        return f"{statistics.mean(share):.1f} / {transcripts:.0f} / {sum(invented)}"

    for kind in kinds:
        with tempfile.TemporaryDirectory() as scratch:
            limits, ours, theirs = [], [], []
            for seed in seeds:
                damaged = Path(scratch, str(seed), "state.db")
                damaged.parent.mkdir()
                damage(store, damaged, kind, seed)
                limits.append(judge.limit(damaged, kind))
                figures, found = recover(judge, damaged, kind)
                ours.append(figures)
                faults += [f"{kind}, seed {seed}: {fault}" for fault in found]
                theirs += [recover_with_hermes(judge, damaged)] if with_hermes else []
                shutil.rmtree(damaged.parent)
            paths = [str(path) for path in Path(scratch).glob("*.db")]
            if not all(Hermes(release).on_store(Path(scratch, "unused"), RESUME_ALL, paths=paths)):
                faults.append(f"{kind}: Hermes does not resume every result")
            cells = [f"`{kind}`", f"{statistics.mean(limits):.1f}", *(cell(side) for side in (ours, theirs) if side)]
            print(f"| {' | '.join(cells)} |", flush=True)
    return faults


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("store", type=Path)
    parser.add_argument("release")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--kind", action="append", choices=KINDS)
    parser.add_argument("--with-hermes", action="store_true")
    args = parser.parse_args()
    print("Kind, limit, then for each tool: % of messages / % of live transcripts / invented or revived rows")
    found = campaign(args.store, args.release, range(1, args.seeds + 1), args.with_hermes, args.kind or KINDS)
    sys.exit("\n".join(found) or 0)
