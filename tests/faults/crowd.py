"""Eight processes on one store, ours and real Hermes: appending, pruning, editing, searching and deduplicating.

    PYTHONPATH=tests:python python tests/faults/crowd.py --seconds 600 [--release 0.22]

Each notes what was acknowledged to it. Afterwards every such message must be there once, in its writer's order, no
edit may have been reverted, and both indexes must pass the strict check. Any failed operation fails the run.
"""

import argparse
import collections
import contextlib
import itertools
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from support import BINARY, RELEASES, ROOT, Hermes, query, run

import secateur

POLICY = {"prune_tokens": 2000, "min_result_chars": 200, "min_reclaim_tokens": 0, "protect_last_n": 4}
# The writers move on to a new shared session this often, so that a long run does not just measure one huge session.
SESSION_SECONDS = 20
PAUSE = 0.02


def tool_round(token):
    call = {"id": token, "type": "function", "function": {"name": "terminal", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": token, "content": body_of(token)}
    return [{"role": "assistant", "content": token, "tool_calls": [call]}, result]


def body_of(token):
    return f"body{token} " + "of the build log\n" * 600


class Worker:
    """Each method is one kind of process. It yields what it has done, and is stopped when the time is up."""

    def __init__(self, db, name, started):
        self.db, self.name, self.started = db, name, started

    def shared(self):
        return f"shared{int((time.time() - self.started) / SESSION_SECONDS)}"

    def tokens(self):
        return (f"{self.name}n{number}" for number in itertools.count())

    def hermes(self):
        from hermes_state import SessionDB

        logging.disable(logging.WARNING)
        return contextlib.closing(SessionDB(db_path=self.db))

    def our_agent(self):
        with secateur.Store(self.db) as store:
            for token in self.tokens():
                store.append_batch(session := self.shared(), tool_round(token))
                yield "round", session, token
                try:
                    yield ("prune",) if store.prune(session, POLICY)["edits"] else ("idle prune",)
                except secateur.PruneRowStaleError:
                    yield ("stale prune",)

    def our_editor(self):
        """Edits its own results while the agents plan to prune them."""
        with secateur.Store(self.db) as store:
            for token in self.tokens():
                call, result = tool_round(token)
                row_id = store.append_batch(session := self.shared(), [call, result])[1]
                time.sleep(3 * PAUSE)
                held = result | {"_row_id": row_id}
                try:
                    store.rewrite_pruned_rows(session, [(held, held | {"content": f"edited {token}"})])
                    yield "edit", session, token
                except secateur.PruneRowStaleError:
                    yield "round", session, token

    def our_searcher(self):
        with secateur.Store(self.db) as store:
            for token in self.tokens():
                store.append_batch(session := self.shared(), tool_round(token))
                yield "round", session, token
                time.sleep(5 * PAUSE)
                [hit] = store.search(f"body{token}", indexed_only=True)
                assert store.recall(session, hit["handle"]) == body_of(token)
                yield ("search",)

    def our_deduper(self):
        while True:
            report = json.loads(
                run([BINARY, "--db", self.db, "sessions", "dedupe", "--online", "--yes", "--json"]).stdout
            )
            yield "dedupe", report["rows_removed"]
            time.sleep(2)

    def hermes_writer(self):
        with self.hermes() as db:
            for token in self.tokens():
                db.append_message(session := self.shared(), "user", token)
                yield "said", session, token
                assert len(db.search_messages(token)) == 1
                yield ("search",)

    def hermes_agent(self):
        """Prunes sessions of its own with the full writer, which makes the copies for the deduper."""
        from agent.context_compressor import ContextCompressor

        with self.hermes() as db:
            for number, token in enumerate(self.tokens()):
                if number % 40 == 0:
                    session, live = db.create_session(f"own{token}", "cli"), []
                    pruner = ContextCompressor(
                        "m", quiet_mode=True, config_context_length=10**6, proactive_prune_tokens=9000
                    )
                    pruner.bind_session_state(db, session)
                messages = [message | {"timestamp": time.time()} for message in tool_round(token)]
                db.append_messages_batch(session, messages)
                yield "round", session, token
                live, pruned = pruner.prune_tool_results_only(
                    live + [m | {"_db_persisted": True} for m in messages], 10**5
                )
                yield ("hermes prune",) if pruned else ("idle prune",)


CREW = ["our_agent", "our_agent", "our_editor", "our_searcher", "our_deduper"]
CREW += ["hermes_writer", "hermes_agent", "hermes_agent"]


def work(db, job, name, started, seconds):
    for done in getattr(Worker(Path(db), name, float(started)), job)():
        print(json.dumps(done))
        if time.time() > float(started) + float(seconds):
            return
        time.sleep(PAUSE)


def verify(db, logs):
    live = collections.defaultdict(list)
    for session, token, role, row_id, content in query(
        db, "SELECT session_id, ifnull(tool_call_id, content), role, id, content FROM messages WHERE active"
    ):
        live[session, token, role].append((row_id, content))
    assert all(len(rows) == 1 for rows in live.values()), "a message is live twice"
    bodies = set(query(db, "SELECT DISTINCT session_id, tool_call_id, content FROM messages WHERE role = 'tool'"))
    for log in logs:
        last_ids = {}
        for kind, session, token in (entry for entry in log if entry[0] in ("said", "round", "edit")):
            [(row_id, content)] = live[session, token, "user" if kind == "said" else "tool"]
            assert row_id > last_ids.get(session, 0), f"{token} is out of order"
            last_ids[session] = row_id
            assert kind == "said" or live[session, token, "assistant"], f"{token} has lost its call"
            assert kind == "said" or (session, token, body_of(token)) in bodies, f"{token} has lost its body"
            assert kind != "edit" or content == f"edited {token}", f"the edit of {token} was reverted"


def crowd(folder, hermes, seconds):
    db, shared = folder / "state.db", [f"shared{number}" for number in range(seconds // SESSION_SECONDS + 10)]
    hermes.on_store(db, "[db.create_session(name, 'cli') for name in names]", names=shared)
    env = os.environ | {"HOME": folder, "HERMES_HOME": folder, "SECATEUR_BIN": BINARY}
    env["PYTHONPATH"] = f"{ROOT / 'tests'}:{ROOT / 'python'}"
    started, processes = time.time(), []
    for number, job in enumerate(CREW):
        command = [*hermes.offline, hermes.bin / "python", __file__, "--work", db, job, f"w{number}", started, seconds]
        with open(folder / f"log{number}", "w") as log:
            processes.append(subprocess.Popen(list(map(str, command)), env=env, stdout=log))
    failed = [job for job, process in zip(CREW, processes, strict=True) if process.wait()]
    assert not failed, f"failed: {failed}"
    logs = [list(map(json.loads, (folder / f"log{n}").read_text().splitlines())) for n in range(len(CREW))]
    verify(db, logs)
    hermes.assert_sound(db)
    run([BINARY, "--db", db, "sessions", "check"])
    entries = list(itertools.chain(*logs))
    removed = sum(entry[1] for entry in entries if entry[0] == "dedupe")
    return dict(collections.Counter(entry[0] for entry in entries)) | {"rows deduplicated": removed}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--release", choices=RELEASES[1:], default="0.22-wal", help="0.22 keeps a rollback journal")
    parser.add_argument("--work", nargs=5, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.work:
        return work(*args.work)
    with tempfile.TemporaryDirectory() as folder:
        json.dump(crowd(Path(folder), Hermes(args.release), args.seconds), sys.stdout, indent=2)


if __name__ == "__main__":
    main()
