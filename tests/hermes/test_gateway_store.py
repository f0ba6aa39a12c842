"""A store that Hermes's real gateway has grown. Its copies keep their uid and get new timestamps."""

import json
import re

from support import BINARY, TOOLS, copy_store, query, run, secateur

SENT_TWICE = "please go on"
CHAT = """
import pathlib, sys
sys.path.insert(0, sys.argv[1])
from gateway import Gateway, output_of

with Gateway(pathlib.Path(sys.argv[2]), pathlib.Path(sys.argv[3]), 64_000, proactive_prune_tokens=16_000) as gateway:
    for turn in range(14):
        gateway.turn("ann", [output_of(lines) for lines in (160, 380, 160, 160, 380)])
        if turn in (1, 2):
            gateway.say("ann", sys.argv[4], until="DONE")
"""


def full_results(db):
    """Each result that is no stub, by the word that it alone has."""
    bodies = query(db, "SELECT DISTINCT content FROM messages WHERE role = 'tool' AND content LIKE '{%'")
    return {re.search(r"w[0-9a-f]{8}", body)[0]: body for (body,) in bodies}


def assert_each_message_once(db, session, results):
    hits = secateur(db, "sessions", "search", "--frozen", "--limit", 999, "00099")
    assert sorted(re.search(r"w[0-9a-f]{8}", hit["snippet"])[0] for hit in hits) == sorted(results)
    # A result's own word is also in its stub.
    for word, body in list(results.items())[::6]:
        [hit] = secateur(db, "sessions", "search", "--frozen", "--role", "tool", word)
        assert run([BINARY, "--db", db, "context", "recall", session, hit["handle"]]).stdout.strip() == body
    history = secateur(db, "sessions", "show", session)
    assert [entry["text"] for entry in history if entry["role"] == "tool"] == list(results.values())
    assert [entry["text"] for entry in history].count(SENT_TWICE) == 2
    assert len(secateur(db, "sessions", "search", "--frozen", "--role", "user", json.dumps(SENT_TWICE))) == 2
    page = run([BINARY, "--db", db, "sessions", "export", "--session-id", session, "--format", "md", "-"]).stdout
    assert {page.count(f"{word} output line 00099") for word in results} == {1}


def test_the_copies_go_and_each_message_is_there_once(hermes_22, tmp_path):
    home = tmp_path / "home"
    run([*hermes_22.offline, hermes_22.bin / "python", "-c", CHAT, TOOLS, hermes_22.bin.parent, home, SENT_TWICE])
    before = home / "state.db"
    [(session,)] = query(before, "SELECT DISTINCT session_id FROM messages")
    results = full_results(before)
    stored_once = "SELECT 1 FROM messages WHERE content LIKE '{%' GROUP BY content HAVING NOT max(active OR compacted)"
    assert len(results) == 70 and query(before, stored_once), "no compaction has withdrawn an original"
    assert_each_message_once(before, session, results)

    [(copies,)] = query(before, "SELECT count(*) - count(DISTINCT message_uid || ifnull(content, '')) FROM messages")
    for number, flags in enumerate([[], ["--online"], ["--restamped", "--live-copies"]]):
        after = copy_store(before, tmp_path / str(number))
        report = secateur(after, "sessions", "dedupe", *flags)
        assert report["rows_removed"] >= 0.7 * copies
        hermes_22.assert_same_history(before, after, "--folded")
    assert_each_message_once(after, session, results)

    query(after, "UPDATE sessions SET ended_at = started_at, end_reason = 'user_exit'")
    secateur(after, "sessions", "freeze", session)
    assert_each_message_once(after, session, results)
