"""Hermes judges what a dedupe leaves."""

import json
import random
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest
from support import copy_store, query, secateur

LIVE, ARCHIVED, WITHDRAWN = (1, 0), (0, 1), (0, 0)
MODES = [[], ["--online"]]
EVERY_ROW = "SELECT * FROM messages ORDER BY id"


def said(role, text, at):
    return {"role": role, "content": text, "timestamp": at}


def call(arguments, at=1, tool="terminal", uid=None):
    calls = [{"id": f"c{at}", "type": "function", "function": {"name": tool, "arguments": arguments}}]
    uids = uid and json.dumps({f"c{at}": uid})
    return {"role": "assistant", "tool_calls": json.dumps(calls), "timestamp": at, "tool_call_uids": uids}


def result(text, of=1, tool="terminal", uid=None):
    return said("tool", text, of + 0.5) | {"tool_call_id": f"c{of}", "tool_name": tool, "tool_call_uid": uid}


def todo(number):
    return [call("{}", number, "todo"), result(json.dumps({"todos": [{"id": number}]}), number, "todo")]


def flagged(flags, *rows):
    return [row | {"active": flags[0], "compacted": flags[1]} for row in rows]


def write_sessions(hermes, db, sessions):
    hermes.on_store(db, "[db.create_session(name, 'cli') for name in names]", names=list(sessions))
    with closing(sqlite3.connect(db)) as connection, connection:
        for name, rows in sessions.items():
            for row in rows:
                slots = ", ?" * len(row)
                insert = f"INSERT INTO messages (session_id, {', '.join(row)}) VALUES (?{slots})"
                connection.execute(insert, [name, *row.values()])


def dedupe_a_copy(db, folder, *flags):
    copy = copy_store(db, folder)
    return copy, secateur(copy, "sessions", "dedupe", *flags)


def test_a_grown_store_keeps_its_history_and_is_restored_whole(hermes, grow, tmp_path):
    before = grow(hermes)
    for mode in MODES:
        after, report = dedupe_a_copy(before, tmp_path / str(len(mode)), *mode)
        assert report["rows_removed"] > 1000
        hermes.assert_same_history(before, after)
        assert secateur(after, "sessions", "undo", report["undo_file"])["rows_restored"] == report["rows_removed"]
        assert query(after, EVERY_ROW) == query(before, EVERY_ROW)
        hermes.assert_sound(after)


def test_the_cases_that_break_simpler_rules(hermes_22, tmp_path):
    x, y, question = call("X"), call("Y"), said("user", "question", 1)
    todo_call, todo_result = todo(1)
    last = flagged(LIVE, said("user", "last", 9))
    cases = {
        "arguments": (flagged(ARCHIVED, x, x, y, x) + last, 1),
        "arguments, then live": (flagged(ARCHIVED, x, x, y, x) + flagged(LIVE, x), 1),
        "two todo lists": (flagged(ARCHIVED, *todo(1), *todo(1), *todo(2), *todo(1)) + last, 2),
        "todo behind a summary": (flagged(ARCHIVED, todo_call, todo_call, question, todo_call, todo_result) + last, 1),
        "status": (flagged(LIVE, question, said("assistant", "answer", 2)) + flagged(WITHDRAWN, question, question), 1),
        "uids": (flagged(ARCHIVED, *(call("X", uid=uid) for uid in "abc"), result("done", uid="b")) + last, 1),
    }
    before = tmp_path / "state.db"
    write_sessions(hermes_22, before, {name: rows for name, (rows, _) in cases.items()})
    for mode in MODES:
        after, report = dedupe_a_copy(before, tmp_path / str(len(mode)), *mode)
        removed = {session["session_id"]: session["removed"]["rows"] for session in report["plan"]["sessions"]}
        assert removed == {name: count for name, (_, count) in cases.items()}
        hermes_22.assert_same_history(before, after)
        assert query(after, "SELECT count(*) FROM messages WHERE tool_call_uids LIKE '%\"b\"%'") == [(1,)]


@pytest.mark.parametrize("displayed_before", [False, True])
def test_random_piles_of_copies_keep_their_history(hermes_22, tmp_path, displayed_before):
    rng = random.Random(displayed_before)
    merged = "[CONTEXT SUMMARY]: so far\n\n--- END OF CONTEXT SUMMARY — respond to the message below, not the summary above ---\n\nhi"  # noqa: E501
    alphabet = [call("X", 3), call("Y", 3), call("X", 3, uid="u"), result("body", 3, uid="u"), result("[stub]", 3)]
    alphabet += [*todo(1), *todo(2), result('{"error": 1}', 2, "todo"), said("user", "hi", 5), said("user", merged, 5)]
    alphabet += [said("user", "hi", 5) | {"display_metadata": flag} for flag in ('{"model_only": true}', '{"a": 1}')]

    def pile():
        letters = rng.sample(alphabet, rng.randint(2, 7))
        rows = [flagged(rng.choice([ARCHIVED] * 3 + [WITHDRAWN]), rng.choice(letters))[0] for _ in range(25)]
        return rows + flagged(LIVE, *rng.sample(letters, rng.randint(0, 2)))

    before, sessions = tmp_path / "state.db", {f"s{number}": pile() for number in range(150)}
    write_sessions(hermes_22, before, sessions)
    if displayed_before:
        hermes_22.on_store(before, "[db.get_messages(s, include_compacted=True) for s in names]", names=list(sessions))
    after, report = dedupe_a_copy(before, tmp_path / "after")
    assert report["rows_removed"] > 2000
    hermes_22.assert_same_history(before, after)


def test_the_mixed_store_ends_as_the_reference_rule_leaves_it(hermes_22, grow):
    db = grow(hermes_22, sessions=10, messages=600)
    report = secateur(db, "sessions", "dedupe")
    assert query(db, "SELECT count(*) FROM messages") == [(pytest.approx(9937, rel=0.01),)]
    assert report["bytes_after"] == pytest.approx(29.6e6, rel=0.01)
    assert Path(report["undo_file"]).stat().st_size < 0.02 * (report["bytes_before"] - report["bytes_after"])


def test_restamped_messages_go_and_real_ones_stay(hermes_22, grow, tmp_path):
    before = grow(hermes_22, sessions=10, messages=600)
    after, _ = dedupe_a_copy(before, tmp_path, "--restamped")
    hermes_22.assert_same_history(before, after, "--folded")
    # The growing tool puts every real message on a quarter-second grid.
    on_grid = "timestamp * 4 = CAST(timestamp * 4 AS INTEGER)"
    real = f"SELECT DISTINCT session_id, timestamp FROM messages WHERE {on_grid} ORDER BY 1, 2"
    assert query(after, real) == query(before, real)
    restamped = f"SELECT 1 FROM messages WHERE NOT {on_grid} GROUP BY session_id, timestamp HAVING NOT max(active)"
    assert len(query(after, restamped)) < 0.2 * len(query(before, restamped))


def test_after_live_copies_hermes_replays_each_message_once(hermes, tmp_path):
    db, texts = tmp_path / "state.db", ["one", "two", "three", "four"]
    append_thrice = """
        db.create_session("s", "cli")
        for at, text in list(enumerate(texts)) * 3:
            db.append_message("s", ["user", "assistant"][at % 2], text, timestamp=100.0 + at)
    """
    hermes.on_store(db, append_thrice, texts=texts)
    assert secateur(db, "sessions", "dedupe", "--live-copies")["rows_removed"] == 8
    read = "result = [m['content'] for m in db.get_messages_as_conversation('s')], db.get_session('s')['message_count']"
    assert hermes.on_store(db, read) == [texts, 4]


def test_a_session_too_large_to_resume_resumes_afterwards(hermes_22, tmp_path):
    db, messages = tmp_path / "state.db", [said("user", f"message {at}", at) for at in range(100)]
    write_sessions(hermes_22, db, {"s": flagged(ARCHIVED, *messages * 4) + flagged(LIVE, *messages)})
    resume = """
        try:
            result = db.assert_resume_safe("s", max_messages=300)
        except Exception as error:
            result = type(error).__name__
    """
    assert hermes_22.on_store(db, resume) == "SessionResumeTooLargeError"
    secateur(db, "sessions", "dedupe")
    assert hermes_22.on_store(db, resume) == 200


def test_hermes_appends_throughout_an_online_run(hermes, grow, tmp_path):
    db, stop = grow(hermes), tmp_path / "stop"
    append_until_told = """
        import os, time
        result = 0
        while not os.path.exists(stop):
            db.append_message(session, "user", f"meanwhile {result}")
            result += 1
            time.sleep(0.005)
    """
    [(session,)] = query(db, "SELECT session_id FROM messages GROUP BY 1 ORDER BY count(*) DESC LIMIT 1")
    appended = "SELECT content FROM messages WHERE content LIKE 'meanwhile %' ORDER BY id"
    command = hermes.command(db, append_until_told, session=session, stop=str(stop))
    agent = subprocess.Popen(
        command, env={"HOME": tmp_path, "HERMES_HOME": db.parent, "PATH": "/usr/bin:/bin"}, stdout=subprocess.PIPE
    )
    try:
        while not query(db, appended) and agent.poll() is None:
            time.sleep(0.1)
        report = secateur(db, "sessions", "dedupe", "--online")
    finally:
        stop.touch()
    count = json.loads(agent.communicate()[0].splitlines()[-1])
    assert report["rows_removed"] > 1000 and not report["skipped_sessions"]
    assert query(db, appended) == [(f"meanwhile {number}",) for number in range(count)]
    hermes.assert_sound(db)
