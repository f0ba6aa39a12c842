"""`check`, `repair`, the gains that `stats` predicts, and `config`, on what Hermes wrote and reads."""

import json

import pytest
from support import BINARY, Hermes, copy_store, query, run, secateur

IMAGE = [{"type": "text", "text": "look at this"}, {"type": "image_url", "image_url": {"url": "data:image/png;AAAA"}}]


def kinds(findings):
    return sorted({finding["kind"] for finding in findings})


def test_repair_mends_the_schema_and_indexes_and_keeps_the_history(grow, hermes, tmp_path):
    db = grow(hermes)
    # SQLite before 3.48 indexes an image's row in another way than ours does.
    code = "db.create_session('pictures', 'cli'); db.append_message('pictures', 'user', image)"
    hermes.on_store(db, code, image=IMAGE)
    counted = secateur(db, "sessions", "repair")["repaired"]
    assert kinds(counted) in ([], ["counters"])
    before = copy_store(db, tmp_path)
    assert secateur(db, "sessions", "check")["findings"] == []
    assert db.read_bytes() == before.read_bytes()

    damage = """
        DELETE FROM messages_fts_trigram WHERE rowid = (SELECT min(id) FROM messages_fts_trigram_docsize);
        UPDATE sessions SET message_count = 1000;
        PRAGMA writable_schema = ON;
        DELETE FROM sqlite_master WHERE name = 'messages_fts_insert';
        INSERT INTO sqlite_master SELECT * FROM sqlite_master WHERE name = 'messages_fts';
    """
    # Hermes's own SQLite does the damage, because `repair` builds the trigram index for whichever wrote last.
    script = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.executescript(sys.argv[2]); db.close()"
    run([hermes.bin / "python", "-c", script, db, damage])
    found = secateur(db, "sessions", "check", status=1)["findings"]
    assert kinds(found) == ["counters", "schema", "search_index"]
    report = secateur(db, "sessions", "repair")
    assert (report["repaired"], report["findings"]) == (found, [])
    hermes.assert_same_history(before, db)
    code = "db.append_message('pictures', 'user', 'zebrafish'); result = len(db.search_messages('zebrafish'))"
    assert hermes.on_store(db, code) == 1
    assert secateur(db, "sessions", "check")["findings"] == []


def test_hermes_displays_the_same_again_after_its_display_order_is_repaired(grow, hermes_22, tmp_path):
    db = grow(hermes_22)
    hermes_22.on_store(db, "[db.get_messages(s['id'], include_compacted=True) for s in db.search_sessions()]")
    assert secateur(db, "sessions", "check")["findings"] == []
    before = copy_store(db, tmp_path)
    query(db, "UPDATE messages SET display_order = 1 WHERE display_order IN (2, 3)")
    assert kinds(secateur(db, "sessions", "repair")["repaired"]) == ["display"]
    hermes_22.assert_same_history(before, db)


@pytest.mark.parametrize(
    ("release", "command"),
    [
        ("0.19", "optimize"),
        ("0.19", "optimize-storage"),
        ("0.19", "dedupe"),
        ("0.22", "optimize"),
        ("0.22-wal", "dedupe"),
        ("0.22-wal", "freeze --all"),
    ],
)
def test_the_predicted_gain_is_within_a_tenth_of_what_the_command_frees(grow, release, command):
    db = grow(Hermes(release))
    stats = secateur(db, "sessions", "stats")
    assert sum(part["bytes"] for part in stats["parts"]) == stats["file_bytes"] == db.stat().st_size
    assert any("optimize-storage" in advice["command"] for advice in stats["advice"]) == (release == "0.19")
    secateur(db, "sessions", *command.split())
    predicted = stats["gains"][command.split()[0].replace("-", "_")]
    assert predicted == pytest.approx(stats["disk_bytes"] - db.stat().st_size, rel=0.1)


def test_hermes_has_our_defaults_and_reads_what_we_set(hermes_22, tmp_path):
    db = tmp_path / "state.db"
    (tmp_path / "config.yaml").write_bytes(b"\xef\xbb\xbf# mine\r\ncompression:\r\n  protect_last_n: 0x10\r\n")
    secateur(db, "config", "set", "compression.proactive_prune_tokens", "48000")
    secateur(db, "config", "set", "sessions.auto_prune", "off")
    code = "import json; from hermes_cli.config import load_config; print(json.dumps(load_config(), default=str))"
    theirs = json.loads(run([*hermes_22.offline, hermes_22.bin / "python", "-c", code], home=tmp_path).stdout)
    for section in ("compression", "sessions", "database", "context"):
        assert secateur(db, "config", "get", section).items() <= theirs[section].items()
    key = ["config", "get", "compression.protect_last_n"]
    assert run([BINARY, *key], home=tmp_path).stdout == hermes_22.cli(db, *key) == "16\n"
