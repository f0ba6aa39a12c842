"""Every writing command, with what must be true at any moment of its run."""

import json
import sqlite3
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from support import query, secateur

OPEN, ENDED = "20261001_000001_000000", "20261001_000001_000001"
APPENDS = 12
# As an argument, it stands for the journal mode that the store does not have.
OTHER_MODE = "OTHER_MODE"


def all_or_nothing(old, now, new):
    return now in (old, new)


def each_part_whole(old, now, new):
    """Each session and each file is as it was or as it will be."""
    return all(now.get(part) in (old.get(part), new.get(part)) for part in old | now | new)


def row_by_row(old, now, new):
    return now.keys() == old.keys() and all(old[p] & new[p] <= now[p] <= old[p] | new[p] for p in old)


def no_text_is_lost(old, now, new):
    """Copies may go and sessions may move to the cold file, but each session keeps every text."""

    def texts(state, session):
        stored = {row[4] and row[4].decode(errors="replace") for row in rows(state.get(session, ()))}
        return {text for text in stored if not text or text[0] != "\0"} or None

    def is_whole(session):
        frozen = f"text of {session}"
        is_frozen = frozen in now and now[frozen] == new[frozen]
        return is_frozen or texts(now, session) == texts(old, session)

    return all(is_whole(part) for part in old if part[0].isdigit())


def only_adds_sessions(old, now, new):
    return old.items() <= now.items()


def only_appends(old, now, new):
    return all(rows(old[part]) <= rows(now[part]) for part in old)


def rows(part):
    return {entry for entry in part if entry[0] == "message"}


@dataclass(frozen=True)
class Scenario:
    arguments: list
    holds: Callable = all_or_nothing
    prepare: Callable = lambda db: None
    old_layout: bool = False
    beside_holder: bool = False
    # A rerun adds its rows once more, so it cannot end in the very state of one clean run.
    repeats: bool = False
    # It goes on past a session that failed, so the later ones may get other row ids than in a clean run.
    renumbers: bool = False
    stdin: str = ""


def deduplicated(db):
    report = secateur(db, "sessions", "dedupe")
    (db.parent / report["undo_file"]).rename(db.parent / "given.undo")


def pruned(db):
    assert secateur(db, *PRUNE)["edits"]


def frozen(db):
    assert secateur(db, "sessions", "freeze", "--all")["sessions"]


def exported_and_deleted(db):
    secateur(db, "sessions", "export", db.parent / "given.jsonl")
    for (session,) in query(db, "SELECT id FROM sessions WHERE ended_at NOTNULL"):
        secateur(db, "sessions", "delete", session)


def rewritten(db):
    secateur(db, "sessions", "optimize")


def backed_up_and_changed(db):
    secateur(db, "sessions", "backup", db.parent / "given.db")
    secateur(db, "sessions", "delete", ENDED)


def with_damaged_copy(db):
    (db.parent / "given.db").write_bytes(bytes(4096) + db.read_bytes()[4096:])


def out_of_step(db):
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.execute("UPDATE sessions SET message_count = 1")


def with_transcript(db):
    lines = [json.dumps({"role": ["user", "assistant"][at % 2], "content": f"turn {at}"}) for at in range(6)]
    (db.parent / "given.jsonl").write_text("\n".join(lines))


def append_request(number):
    params = {"session_id": OPEN, "messages": [{"role": "user", "content": f"acknowledged {number}"}]}
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": "append", "params": params}) + "\n"


APPENDS_TEXT = "".join(map(append_request, range(APPENDS)))
PRUNE = ["context", "prune", OPEN, "--prune-tokens", "1", "--min-result-chars", "200", "--min-reclaim-tokens", "0"]
PRUNE += ["--protect-last-n", "2", "--policy", "threshold"]
FIT = ["context", "fit", OPEN, "--budget", "6000"]
TIDY = ["sessions", "tidy", "--freeze-after", "0", "--backup-to", "backups", "--keep", "1"]
SCENARIOS = {
    "append": Scenario(["rpc"], only_appends, repeats=True, stdin=APPENDS_TEXT),
    "appends that share a commit": Scenario(["rpc", "--concurrent"], only_appends, repeats=True, stdin=APPENDS_TEXT),
    "replay": Scenario(["context", "replay", "given.jsonl"], only_adds_sessions, with_transcript, repeats=True),
    "context prune": Scenario(PRUNE),
    "fit": Scenario(FIT),
    "undo a fit": Scenario(["context", "restore", OPEN, "--compaction"], prepare=lambda db: secateur(db, *FIT)),
    "restore": Scenario(["context", "restore", OPEN], prepare=pruned),
    "dedupe": Scenario(["sessions", "dedupe"]),
    "dedupe old layout": Scenario(["sessions", "dedupe"], old_layout=True),
    "dedupe online": Scenario(["sessions", "dedupe", "--online"], row_by_row),
    "undo": Scenario(["sessions", "undo", "given.undo"], prepare=deduplicated),
    "undo beside a holder": Scenario(["sessions", "undo", "given.undo"], row_by_row, deduplicated, beside_holder=True),
    "optimize": Scenario(["sessions", "optimize"]),
    "optimize forced": Scenario(["sessions", "optimize", "--force"], beside_holder=True),
    "optimize-storage": Scenario(["sessions", "optimize-storage"], old_layout=True),
    "optimize-storage in place": Scenario(["sessions", "optimize-storage", "--no-vacuum"], old_layout=True),
    "archive": Scenario(["sessions", "archive", "--model", "replay"], each_part_whole),
    "delete": Scenario(["sessions", "delete", ENDED]),
    "delete frozen": Scenario(["sessions", "delete", ENDED], prepare=frozen),
    "sessions prune": Scenario(["sessions", "prune", "--model", "replay"], each_part_whole),
    "repair": Scenario(["sessions", "repair"], each_part_whole, out_of_step),
    "freeze": Scenario(["sessions", "freeze", "--all"], each_part_whole),
    "freeze online": Scenario(["sessions", "freeze", "--all", "--online"], each_part_whole),
    "thaw": Scenario(["sessions", "thaw", "--all"], each_part_whole, frozen),
    "import": Scenario(["sessions", "import", "given.jsonl"], each_part_whole, exported_and_deleted, renumbers=True),
    "export": Scenario(["sessions", "export", "out.jsonl", "--force"]),
    "backup": Scenario(["sessions", "backup", "out.db", "--force"]),
    "restore a backup": Scenario(["sessions", "restore", "given.db"], prepare=backed_up_and_changed),
    "recover": Scenario(
        ["sessions", "recover", "--source", "given.db", "--output", "out.db"], prepare=with_damaged_copy
    ),
    "tidy": Scenario(TIDY, no_text_is_lost),
    "tidy beside a holder": Scenario(TIDY, no_text_is_lost, rewritten, beside_holder=True),
    "pin": Scenario(["sessions", "pin", ENDED]),
    "rename": Scenario(["sessions", "rename", OPEN, "Roses"]),
    "set-journal-mode": Scenario(["sessions", "set-journal-mode", OTHER_MODE]),
    "config": Scenario(["config", "set", "compression.proactive_prune_tokens", "48000"]),
}
