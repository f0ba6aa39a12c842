"""Stores that Hermes grew, damaged in nine ways, recovered, and resumed by Hermes."""

import sys

from support import TOOLS, query, secateur

sys.path.insert(0, str(TOOLS))
from recovery_campaign import campaign

# Hermes's SQLite may be built to leave deleted text in free pages.
DELETE_TWO = """
    db._conn.execute("PRAGMA secure_delete = OFF")
    ids = [row[0] for row in db._conn.execute("SELECT id FROM sessions ORDER BY rowid")]
    for session in ids[1], ids[-1]:
        db.delete_session(session)
"""


def test_every_kind_of_damage_is_recovered_to_the_limit(hermes, grow):
    db = grow(hermes)
    hermes.on_store(db, DELETE_TWO)
    assert campaign(db, hermes.release, seeds=[1]) == []


def test_a_recovered_store_has_the_same_history_even_without_its_schema(hermes, grow, tmp_path):
    db = grow(hermes)
    damaged, data = tmp_path / "damaged.db", bytearray(db.read_bytes())
    for (page,) in query(db, "SELECT pageno FROM dbstat WHERE name IN ('sqlite_schema', 'sqlite_master')"):
        data[(page - 1) * 4096 : page * 4096] = bytes(4096)
    damaged.write_bytes(data)
    (tmp_path / "home").mkdir()
    secateur(damaged, "sessions", "recover", "--output", tmp_path / "new.db", status=1)
    secateur(tmp_path / "home" / "state.db", "sessions", "restore", tmp_path / "new.db")
    # The journal mode is lost with the header, and the minor tables with their definitions.
    query(db, "PRAGMA journal_mode = DELETE")
    query(db, "DROP TABLE session_model_usage")
    for (table,) in query(db, "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB '*_fts*'"):
        if not query(tmp_path / "new.db", "SELECT 1 FROM sqlite_schema WHERE name = ?", table):
            assert query(db, f"SELECT * FROM {table}") == []
            query(db, f"DROP TABLE {table}")
    hermes.assert_same_history(db, tmp_path / "home" / "state.db")
    hermes.assert_sound(tmp_path / "home" / "state.db")
