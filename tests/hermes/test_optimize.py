"""Hermes judges what optimize and optimize-storage leave."""

import pytest
from support import Hermes, copy_store, query, secateur

QUERIES = ["function", "error AND test", "归档副本", "Größe", "screenshot"]
SEARCH = "result = [sorted(hit['id'] for hit in db.search_messages(words, limit=10**6)) for words in queries]"
INDEX_PAGES = "SELECT id, block FROM messages_fts_data UNION ALL SELECT id, block FROM messages_fts_trigram_data"
MESSAGES = "SELECT id, session_id, role, content, tool_calls, timestamp, active, compacted FROM messages ORDER BY id"


def test_optimize_keeps_the_history(hermes, grow, tmp_path):
    before = grow(hermes)
    after = copy_store(before, tmp_path)
    report = secateur(after, "sessions", "optimize")
    assert report["bytes_after"] == after.stat().st_size < report["bytes_before"]
    hermes.assert_same_history(before, after)


def test_a_migrated_store_is_as_good_as_one_that_hermes_migrated(grow, tmp_path):
    old, new = Hermes("0.19"), Hermes("0.22")
    theirs = grow(old)
    ours, messages = copy_store(theirs, tmp_path), query(theirs, MESSAGES)
    new.cli(theirs, "sessions", "optimize-storage", "--yes")
    assert secateur(ours, "sessions", "optimize-storage")["bytes_after"] <= 1.05 * theirs.stat().st_size
    assert query(ours, MESSAGES) == messages

    built = query(ours, INDEX_PAGES)
    assert new.on_store(ours, "result = db.fts_optimize_available()") is False
    assert query(ours, INDEX_PAGES) == built
    hits = new.on_store(ours, SEARCH, queries=QUERIES)
    assert all(hits) and hits == new.on_store(theirs, SEARCH, queries=QUERIES)
    old.on_store(ours, "db.create_session('later', 'cli'); db.append_message('later', 'user', 'still writes')")
    new.assert_sound(ours)


@pytest.mark.parametrize("flags", [[], ["--no-vacuum"]])
def test_a_migration_that_hermes_left_half_done_is_finished(grow, flags):
    hermes, db = Hermes("0.22"), grow(Hermes("0.19"))
    hits = hermes.on_store(db, "db._demote_legacy_fts_to_trash(); db.fts_rebuild_step()\n" + SEARCH, queries=["zzzz"])
    assert hits == [[]] and query(db, "SELECT 1 FROM sqlite_master WHERE name LIKE 'fts_v22_trash%'")
    assert secateur(db, "sessions", "optimize-storage", *flags)["upgraded"]
    assert query(db, "SELECT name FROM sqlite_master WHERE name LIKE 'fts_v22_trash%'") == []
    assert hermes.on_store(db, "result = db.fts_optimize_available()") is False
    hermes.assert_sound(db)
