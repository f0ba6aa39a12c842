"""The commands on PostgreSQL, and moving sessions between it and a file."""

import json
import subprocess

import pytest
from package_support import conversation, tool_round
from support import BINARY, SAMPLE, TRANSCRIPTS, query, run, secateur

from secateur import Store

QUERIES = ["error", "cargo test", '"no such file"', "src/main", "impl*", "nfigura", "->", "数据", "zebra", "README.md"]


def move(source, target):
    with subprocess.Popen([BINARY, "--db", source, "sessions", "export", "-"], stdout=subprocess.PIPE) as export:
        report = secateur(target, "sessions", "import", "-", stdin=export.stdout, input=None)
    assert export.returncode == 0 and all(file["left_out"] == {} for file in report["files"])
    return report


def exported(db):
    """Every value of every row but the ids of messages."""
    lines = run([BINARY, "--db", db, "sessions", "export", "-"]).stdout.split("\n")[:-1]
    sessions = {session["id"]: session for session in map(json.loads, lines)}
    for session in sessions.values():
        for message in session["messages"]:
            del message["id"]
    return sessions


def assert_same_history(hermes, before, after):
    """Each file has a random `application_id`, which the judge would compare."""
    query(after, f"PRAGMA application_id = {query(before, 'PRAGMA application_id')[0][0]}")
    hermes.assert_same_history(before, after)


def hits(db, text):
    found = secateur(db, "sessions", "search", "--limit", 100_000, "--", text)
    return sorted((hit["session_id"], hit["timestamp"], hit["role"], hit["handle"] or "") for hit in found)


def test_the_everyday_commands_give_what_they_give_on_a_file(url, tmp_path):
    def story(db):
        [session] = secateur(db, "context", "replay", SAMPLE, "--prune-tokens", 0)["sessions"]
        told = [secateur(db, "context", "prune", session, "--prune-tokens", 12000)]
        live = secateur(db, "context", "show", session[:10])
        handle = next(message["content"][-23:] for message in live if "recall:" in (message["content"] or ""))
        told += [live, run([BINARY, "--db", db, "context", "recall", session, handle]).stdout]
        told += [secateur(db, "context", "fit", session, "--budget", 8000)]
        told += [
            secateur(db, "context", "restore", session, "--compaction"),
            secateur(db, "context", "restore", session),
        ]
        secateur(db, "sessions", "rename", session, "Roses")
        secateur(db, "sessions", "pin", session)
        told += [[entry["title"] for entry in secateur(db, "sessions", "pinned")]]
        told += [[entry["text"] for entry in secateur(db, "sessions", "show", session)]]
        told += [sorted(hit["snippet"] for hit in secateur(db, "sessions", "search", "test", "--limit", 10_000))]
        stats = secateur(db, "sessions", "stats")
        assert sum(part["bytes"] for part in stats["parts"]) == stats["file_bytes"] > 0
        told += [
            [stats[name] for name in ("sessions", "rows", "live_rows")],
            secateur(db, "sessions", "check")["findings"],
        ]
        retention = ["sessions", "prune", "--min-messages", 1]
        told += [secateur(db, *retention)]
        secateur(db, "sessions", "unpin", session)
        assert [entry["id"] for entry in secateur(db, *retention)] == [session]
        return [*told, secateur(db, "sessions", "list")]

    assert story(url) == story(tmp_path / "state.db")


def test_a_command_that_only_a_file_has_says_so_and_changes_nothing(url, tmp_path):
    [session] = secateur(url, "context", "replay", SAMPLE)["sessions"]
    out = tmp_path / "out"
    commands = [[name] for name in ("dedupe", "optimize", "optimize-storage", "repair", "tidy")]
    commands += [["freeze", session], ["thaw", "--all"], ["backup", out], ["restore", out], ["undo", out]]
    commands += [["recover", "--output", out], ["set-journal-mode", "wal"], ["delete", session, "--erase"]]
    for command in commands:
        done = run([BINARY, "--db", url, "--yes", "sessions", *command], status=1, cwd=tmp_path)
        assert "only on a store in a file" in done.stderr, command
    assert len(secateur(url, "sessions", "list")) == 1 and list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("to_server", [True, False])
def test_a_second_move_takes_only_what_is_new(url, tmp_path, to_server):
    source, target = (tmp_path / "state.db", url)[:: 1 if to_server else -1]
    with Store(source) as store:
        for owner in ("ada", "bob"):
            store.append_batch(store.create_session(owner, owner=owner, title="New chat"), conversation(20))
        store.append_batch(store.create_session("child", parent_id="ada"), conversation(1))
        store.append("ada", {"role": "user", "content": "the parent is now the later one \0 数据"})
        assert move(source, target)["rows"] == 86
        assert move(source, target)["rows"] == 0

        store.append_batch("bob", tool_round(20))
        edits = store.prune("bob", {"prune_tokens": 1})["edits"]
        again = move(source, target)
        assert (again["grown"], again["sessions"]) == (["bob"], []) and edits and again["rows"] <= 2 + 2 * edits
        with Store(target) as copy:
            for session in ("ada", "bob", "child"):
                assert copy.messages(session) == store.messages(session)
                assert copy.full_history(session) == store.full_history(session)
            assert copy.session_info("child")["parent_id"] == "ada"
            assert [entry["title"] for entry in copy.list_sessions(owner="bob")] == ["New chat"]


@pytest.mark.parametrize("to_server", [True, False])
def test_a_second_move_follows_a_rewind_across_a_compaction_and_keeps_a_rename(url, tmp_path, to_server):
    source, target = (tmp_path / "state.db", url)[:: 1 if to_server else -1]
    with Store(source) as store, Store(target) as copy:
        copy.create_session("other", title="Mine")
        store.append_batch(store.create_session("s", owner="ada", title="First"), conversation(60))
        assert store.fit("s", 3000)["compacted"]
        move(source, target)
        copy.rename("s", "Mine")
        for _ in range(40):
            store.pop("s")
        for _ in range(2):
            move(source, target)
            assert copy.messages("s") == store.messages("s") and copy.full_history("s") == store.full_history("s")
            store.append_batch("s", tool_round(99))
        assert copy.session_info("s")["title"] == "Mine"


def test_columns_and_values_that_we_do_not_know_pass_through(url, tmp_path):
    source, back = tmp_path / "state.db", tmp_path / "back.db"
    secateur(source, "context", "replay", SAMPLE)
    for sql in [
        "ALTER TABLE messages ADD later INTEGER DEFAULT 7",
        "ALTER TABLE sessions ADD mood TEXT",
        "UPDATE sessions SET mood = CAST(x'ff00' AS TEXT), input_tokens = NULL",
        "UPDATE messages SET later = NULL, observed = NULL, timestamp = 'noon', token_count = 1.5 WHERE id = 2",
        "UPDATE messages SET content = x'00ff', later = x'01' WHERE id = 3",
    ]:
        query(source, sql)
    move(source, url)
    move(url, back)
    assert exported(back) == exported(url) == exported(source)


def test_a_store_that_hermes_grew_comes_back_with_the_same_history_and_gives_the_same_hits(
    hermes_22, grow, url, tmp_path
):
    grown, direct, back = grow(hermes_22), tmp_path / "direct" / "state.db", tmp_path / "back" / "state.db"
    for db in (direct, back):
        db.parent.mkdir()
        hermes_22.on_store(db, "")
    move(grown, direct)
    move(grown, url)
    move(url, back)
    assert exported(back) == exported(grown)
    # An import numbers the rows anew, and the judge compares ids.
    assert_same_history(hermes_22, direct, back)
    for text in QUERIES:
        assert hits(url, text) == hits(grown, text), text


@pytest.mark.recorded
def test_the_recorded_runs_come_back_with_the_same_history_and_give_the_same_hits(hermes_22, url, tmp_path):
    files = sorted((TRANSCRIPTS / "chat").glob("*.jsonl.gz"))
    source, back = tmp_path / "source" / "state.db", tmp_path / "back" / "state.db"
    for db in (source, back):
        db.parent.mkdir()
    assert len(secateur(source, "context", "replay", *files, "--prune-tokens", 12000)["sessions"]) == 35
    move(source, url)
    move(url, back)
    assert_same_history(hermes_22, source, back)
    for text in QUERIES[1:4]:
        assert hits(url, text) == hits(source, text) != [], text
