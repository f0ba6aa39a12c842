"""Real Hermes on stores that we wrote, and our prune on stores that it wrote."""

import gzip
import json
import subprocess

import pytest
from support import BINARY, TRANSCRIPTS, Hermes, copy_store, query, run, secateur

TRANSCRIPT = TRANSCRIPTS / "chat" / "hermes-gym-terminal-4.jsonl.gz"
EAGER = ["--prune-tokens", 4000, "--min-result-chars", 400, "--min-reclaim-tokens", 500]
INDEX_SEGMENTS = "SELECT block FROM messages_fts_data UNION ALL SELECT block FROM messages_fts_trigram_data"
BOTH_DISPLAYS = """
    def displays():
        paged, resumed = db.get_messages(session, include_compacted=True), db.get_resume_conversations(session)[1]
        return [[[m["role"], m["content"] or ""] for m in shown] for shown in (paged, resumed)]
"""


def shown(db, session):
    return [json.loads(line) for line in run([BINARY, "--db", db, "context", "show", session]).stdout.splitlines()]


def said(messages):
    """Hermes trims text as it loads it."""
    return [(m["role"], (m["content"] or "").strip(), m.get("tool_call_id"), m.get("tool_calls")) for m in messages]


def trimmed(pairs):
    return [(role, content.strip()) for role, content in pairs]


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    db = tmp_path_factory.mktemp("replayed") / "state.db"
    report = secateur(db, "context", "replay", TRANSCRIPT, *EAGER)
    assert report["commits"] > 1
    return db, report["sessions"][0]


@pytest.fixture
def ours(replayed, tmp_path):
    return copy_store(replayed[0], tmp_path), replayed[1]


def test_hermes_opens_our_store_quietly_and_replays_searches_and_appends(hermes, ours):
    db, session = ours
    segments, before = query(db, INDEX_SEGMENTS), shown(db, session)
    warnings = run(hermes.command(db, "pass"), home=db.parent).stderr.splitlines()
    assert [line for line in warnings if "linked SQLite" not in line] == [], "Hermes warns of more than its own SQLite"
    assert query(db, INDEX_SEGMENTS) == segments, "the indexes were rebuilt"

    [(twin, body)] = query(
        db, "SELECT id, content FROM messages WHERE active = 0 ORDER BY length(content) DESC LIMIT 1"
    )
    word = max((word for word in body[:4000].split() if word.isalpha()), key=len)
    code = """
        found = [hit["id"] for hit in db.search_messages(word, limit=1000)]
        result = [db.get_messages_as_conversation(session), found]
        db.append_message(session, "user", "one more thing")
    """
    replay, found = hermes.on_store(db, code, session=session, word=word)
    assert said(replay) == said(before)
    assert twin in found
    assert shown(db, session) == [*before, {"role": "user", "content": "one more thing"}]
    hermes.assert_sound(db)


def test_hermes_reads_our_store_without_ever_having_written_to_it(hermes, ours):
    db, session = ours
    code = """
import json, pathlib, sys
from agent.insights import InsightsEngine
from hermes_state import SessionDB
db, session = SessionDB(db_path=pathlib.Path(sys.argv[1]), read_only=True), sys.argv[2]
counts = [len(db.get_messages(session)), len(db.get_messages_as_conversation(session))]
counts += [listed["message_count"] for listed in db.list_sessions_rich()]
counts += [InsightsEngine(db).generate()["overview"]["total_messages"]]
if hasattr(db, "get_resume_message_count"):
    counts += [len(db.get_messages(session, include_compacted=True, limit=1000))]
    counts += [len(view) for view in db.get_resume_conversations(session)]
print(json.dumps(counts))
"""
    done = run([*hermes.offline, hermes.bin / "python", "-c", code, db, session], home=db.parent)
    assert (set(json.loads(done.stdout)), done.stderr) == ({len(shown(db, session))}, "")


def test_the_hermes_command_lists_and_exports_our_store(hermes, ours):
    db, session = ours
    assert session in hermes.cli(db, "sessions", "list")
    hermes.cli(db, "sessions", "export", db.parent / "out.jsonl")
    exported = json.loads((db.parent / "out.jsonl").read_text())["messages"]
    assert said(message for message in exported if message["active"]) == said(shown(db, session))


def test_hermes_displays_each_message_once_in_place_also_after_its_own_compaction(hermes_22, ours):
    db, session = ours
    expected = trimmed((m["role"], m["content"] or "") for m in shown(db, session))
    code = """
    result = displays()
    tail = db.get_messages_as_conversation(session, include_row_ids=True)[-5:]
    db.archive_and_compact(session, [{"role": "user", "content": "the summary"}, *tail], tail_count=len(tail))
    result += displays()
    """
    *before, paged, resumed = map(trimmed, hermes_22.on_store(db, BOTH_DISPLAYS + code, session=session))
    assert before == [expected, expected]
    for after in (paged, resumed):
        after.remove(("user", "the summary"))
        assert after == expected


@pytest.mark.recorded
def test_we_prune_and_restore_a_store_that_hermes_wrote(hermes, tmp_path):
    db, image = tmp_path / "state.db", {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    code = """
        import gzip
        db.create_session("s", "cli")
        db.append_message("s", "user", [{"type": "text", "text": "数据库 on this screenshot"}, image])
        for m in map(json.loads, gzip.open(path)):
            has_image = 600 < len(m["content"] or "") < 900
            body = [{"type": "text", "text": m["content"]}, image] if has_image else m["content"]
            db.append_message("s", m["role"], body, tool_calls=m.get("tool_calls"), tool_call_id=m.get("tool_call_id"))
    """
    hermes.on_store(db, code, path=str(TRANSCRIPT), image=image)
    original, ids = shown(db, "s"), query(db, "SELECT id FROM messages")
    assert any(m["role"] == "tool" and isinstance(m["content"], list) for m in original)

    report = secateur(db, "context", "prune", "s", *EAGER)
    assert report["commit"] == "in-place"
    assert query(db, "SELECT id FROM messages WHERE active ORDER BY id") == sorted(ids)
    assert query(db, "SELECT count(*) FROM messages") == [(len(ids) + report["edits"],)]
    hermes.assert_sound(db)
    bodies = "result = [m['content'] for m in db.get_messages('s')]"
    assert hermes.on_store(db, bodies) == [m["content"] for m in shown(db, "s")]

    upgraded = copy_store(db, tmp_path / "upgraded")
    paged, resumed = Hermes("0.22").on_store(upgraded, BOTH_DISPLAYS + "    result = displays()", session="s")
    assert paged == [[m["role"], m["content"] or ""] for m in shown(db, "s")]
    assert len(resumed) == len(paged)

    assert secateur(db, "context", "restore", "s")["restored"] == report["edits"]
    assert shown(db, "s") == original
    assert sorted(query(db, "SELECT id FROM messages")) == sorted(ids)
    hermes.assert_sound(db)


def test_we_prune_and_replay_into_a_store_that_hermes_has_bloated(hermes, grow):
    db = grow(hermes)
    settings = [query(db, f"PRAGMA {name}") for name in ("journal_mode", "application_id")]
    for (session,) in query(db, "SELECT id FROM sessions"):
        query(db, "UPDATE sessions SET model_config = NULL WHERE id = ?", session)
        assert secateur(db, "context", "prune", session, *EAGER)["commit"] == "in-place"
    with_image = db.parent / "image.jsonl"
    parts = [{"type": "text", "text": "look"}, {"type": "image_url", "image_url": {"url": "data:,"}}]
    with gzip.open(TRANSCRIPT, "rt") as lines:
        with_image.write_text(json.dumps({"role": "user", "content": parts}) + "\n" + lines.read())
    secateur(db, "context", "replay", with_image, *EAGER)
    assert [query(db, f"PRAGMA {name}") for name in ("journal_mode", "application_id")] == settings
    hermes.assert_sound(db)


def test_a_lease_stops_our_prune_until_its_hermes_is_gone(hermes_22, ours):
    db, session = ours
    code = """
        import os
        from hermes_state_pidns import holder_namespace_token
        assert db.try_acquire_session_turn_lease(session, f"pid={os.getpid()}{holder_namespace_token()}:turn=1")
        print("leased", flush=True)
        input()
    """
    home = {"HOME": str(db.parent), "HERMES_HOME": str(db.parent), "PATH": "/usr/bin:/bin"}
    command = hermes_22.command(db, code, session=session)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=home) as agent:
        assert agent.stdout.readline() == b"leased\n"
        refused = run([BINARY, "--db", db, "context", "restore", session, "--force"], status=1)
        agent.kill()
    assert f"pid={agent.pid}" in refused.stderr
    assert query(db, "SELECT count(*) FROM session_turn_leases") == [(1,)]
    assert secateur(db, "context", "restore", session)["restored"] > 0
