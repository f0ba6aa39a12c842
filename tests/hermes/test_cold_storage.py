"""Freeze, thaw and backup, judged by real Hermes."""

import shutil
import subprocess
import time

import pytest
from support import BINARY, TRANSCRIPTS, Hermes, copy_store, query, run, secateur

DAY = 86_400


def end_all(db):
    query(db, "UPDATE sessions SET ended_at = started_at + 1, end_reason = 'done' WHERE ended_at IS NULL")


def size_with_cold_file(db):
    return sum(
        file.stat().st_size for file in db.parent.glob("state.db*") if file.suffix in (".db", ".cold", ".db-wal")
    )


@pytest.mark.parametrize("flags", [[], ["--online"]], ids=["rewrite", "online"])
def test_freeze_then_thaw_keeps_the_history(hermes, grow, tmp_path, flags):
    db = grow(hermes)
    end_all(db)
    (db.parent / "config.yaml").write_text("sessions:\n  auto_prune: false\n")
    before = copy_store(db, tmp_path / "before")
    assert len(secateur(db, "sessions", "freeze", "--all", *flags)["sessions"]) == 4
    assert query(db, "SELECT count(*) FROM messages") == [(0,)]
    hermes.assert_sound(copy_store(db, tmp_path / "frozen"))
    secateur(db, "sessions", "thaw", "--all")
    rows = "SELECT * FROM messages ORDER BY id"
    assert query(db, rows) == query(before, rows)
    hermes.assert_same_history(before, db)


def test_sessions_frozen_under_0_19_thaw_after_an_upgrade(hermes_22, grow, tmp_path):
    db = grow(Hermes("0.19"))
    end_all(db)
    query(db, "UPDATE sessions SET started_at = started_at - ?", 120 * DAY)
    never_frozen = copy_store(db, tmp_path / "never-frozen")
    secateur(db, "sessions", "freeze", "--all")
    hermes_22.on_store(db, "")
    assert secateur(db, "sessions", "thaw", "--all")["pinned"]
    shown = "result = [[m['content'] for m in db.get_messages(id, include_compacted=True)] for [id] in sessions]"
    sessions = query(never_frozen, "SELECT id FROM sessions")
    assert hermes_22.on_store(db, shown, sessions=sessions) == hermes_22.on_store(
        never_frozen, shown, sessions=sessions
    )
    assert query(db, "SELECT count(*) FROM messages WHERE message_uid IS NULL") == [(0,)]


def test_freezing_a_deduplicated_store_halves_it_and_the_dedupe_can_still_be_undone(hermes_22, grow):
    db = grow(hermes_22)
    end_all(db)
    rows = "SELECT * FROM messages ORDER BY id"
    original = query(db, rows)
    dedupe = secateur(db, "sessions", "dedupe")
    secateur(db, "sessions", "freeze", "--all")
    assert size_with_cold_file(db) < dedupe["bytes_after"] / 2
    secateur(db, "sessions", "thaw", "--all")
    assert secateur(db, "sessions", "undo", dedupe["undo_file"])["rows_restored"] == dedupe["rows_removed"] > 0
    assert query(db, rows) == original


def test_a_session_idle_for_120_days_is_thawed_and_resumed_after_the_retention_has_run(hermes_22, tmp_path):
    db, then = tmp_path / "state.db", time.time() - 120 * DAY
    talk = """
        for session in ("kept", "control"):
            db.create_session(session, "cli", system_prompt="Be brief.")
            db.append_message(session, "user", "remember the zebra")
            db.append_message(session, "assistant", "I will")
            db.end_session(session, "done")
    """
    hermes_22.on_store(db, talk)
    query(db, "UPDATE sessions SET started_at = ?1, ended_at = ?1, last_activity_at = ?1", then)
    query(db, "UPDATE messages SET timestamp = ? + id", then)
    secateur(db, "sessions", "freeze", "kept")
    assert secateur(db, "sessions", "thaw", "kept")["pinned"] == ["kept"]
    resume = """
        db.maybe_auto_prune_and_vacuum()
        db.reopen_session("kept")
        db.append_message("kept", "user", "which animal?")
        said = [message["content"] for message in db.get_resume_conversations("kept")[0]]
        result = [said, db.get_session("kept")["system_prompt"], db.get_session("control")]
    """
    assert hermes_22.on_store(db, resume) == [["remember the zebra", "I will", "which animal?"], "Be brief.", None]


def test_no_append_of_a_running_hermes_is_lost_to_a_freeze_a_backup_or_a_thaw(hermes, grow, tmp_path):
    db, stop = grow(hermes), tmp_path / "stop"
    end_all(db)
    rows = query(db, "SELECT count(*) FROM messages")[0][0]
    talk = """
        import time
        db.create_session("busy", "cli")
        print(flush=True)
        result = 0
        while not pathlib.Path(stop).exists():
            result += 1
            db.append_message("busy", "user", f"message {result}")
            time.sleep(0.02)
    """
    command = [str(part) for part in hermes.command(db, talk, stop=str(stop))]
    home = {"HOME": str(tmp_path), "HERMES_HOME": str(db.parent), "PATH": "/usr/bin:/bin"}
    with subprocess.Popen(command, env=home, stdout=subprocess.PIPE, text=True) as agent:
        try:
            agent.stdout.readline()
            report = secateur(db, "sessions", "freeze", "--all")
            secateur(db, "sessions", "backup", tmp_path / "copy.db")
            secateur(db, "sessions", "thaw", "--all")
        finally:
            stop.touch()
        appended = int(agent.stdout.read())
    assert report["online"] and report["rows"] == rows
    assert query(db, "SELECT count(*) FROM messages") == [(rows + appended,)]
    assert secateur(tmp_path / "copy.db", "sessions", "thaw", "--all")["rows"] == rows
    hermes.assert_sound(db)
    hermes.assert_sound(tmp_path / "copy.db")


@pytest.mark.recorded
def test_the_35_transcripts_freeze_to_a_third_of_their_json(tmp_path):
    db = tmp_path / "state.db"
    assert secateur(db, "sessions", "import", *(TRANSCRIPTS / "chat").iterdir())["rows"] == 10_938
    assert len(secateur(db, "sessions", "freeze", "--all")["sessions"]) == 35
    assert size_with_cold_file(db) < 21_400_000 / 3


@pytest.mark.parametrize("command", ["freeze --all", "freeze --all --online", "thaw --all", "export out", "backup out"])
def test_a_full_disk_is_named_and_costs_nothing(hermes_22, grow, tmp_path, command):
    db, disk, failures = grow(hermes_22), tmp_path / "disk", 0
    end_all(db)
    (db.parent / "config.yaml").write_text("sessions:\n  auto_prune: false\n")
    rows = "SELECT * FROM messages ORDER BY id"
    expected = query(db, rows)
    if command.startswith("thaw"):
        secateur(db, "sessions", "freeze", "--all")
    disk.mkdir()
    script = f"""
        mount -t tmpfs -o size=$(( $(du -sk "$1" | cut -f1) + $4 ))k tmpfs "$2" &&
            cp "$1"/state.db* "$1"/config.yaml "$2" && cd "$2" || exit 9
        "$0" --db state.db --yes sessions {command}; echo $?; cp -R . "$3"
    """
    for spare_kb in (100, 700, 3500):
        after = tmp_path / "after"
        done = run(
            ["unshare", "--mount", "--map-root-user", "sh", "-c", script, BINARY, db.parent, disk, after, spare_kb]
        )
        if done.stdout.split()[-1] != "0":
            failures += 1
            assert done.stdout.split()[-1] == "1" and "free some space" in done.stderr, done.stderr
            assert not [file for file in after.iterdir() if not file.name.startswith(("state.db", "config"))]
        secateur(after / "state.db", "sessions", "thaw", "--all")
        assert query(after / "state.db", rows) == expected
        shutil.rmtree(after)
    assert failures
