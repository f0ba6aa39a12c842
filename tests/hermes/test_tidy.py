"""Tidy beside a real gateway, and the small commands as real Hermes sees them."""

import json
import os
import pty
import subprocess

import pytest
from support import BINARY, RELEASES, TOOLS, Hermes, query, run, secateur


@pytest.mark.parametrize("release", RELEASES[1:])
def test_the_file_shrinks_beside_a_chatting_gateway_and_no_turn_fails(release, grow):
    hermes = Hermes(release)
    db = grow(hermes)
    secateur(db, "sessions", "optimize")
    script = [hermes.bin / "python", TOOLS / "tidy_beside_gateway.py", hermes.bin.parent, db.parent, BINARY]
    result = json.loads(run([*hermes.offline, *script]).stdout)
    assert result["status"] == 0 and result["bytes_after"] <= 0.75 * result["bytes_before"], result
    answers = {text for (text,) in query(db, "SELECT content FROM messages WHERE role = 'assistant'")}
    assert {f"DONE {tag}" for tag in result["turns"]} <= answers
    hermes.assert_sound(db)
    assert query(db, "PRAGMA auto_vacuum") == [(2,)]


def test_pins_titles_and_the_journal_mode_are_those_that_hermes_would_set(hermes_22, grow):
    ours, theirs = grow(hermes_22), grow(hermes_22)
    first, second = (row[0] for row in query(ours, "SELECT id FROM sessions LIMIT 2"))
    commands = [["pin", first, second], ["unpin", second], ["rename", first, "Two ", "words\u200b"]]
    for command in [*commands, ["set-journal-mode", "delete"]]:
        secateur(ours, "sessions", *command)
        hermes_22.cli(theirs, "sessions", *command)
    assert query(ours, "PRAGMA journal_mode") == query(theirs, "PRAGMA journal_mode") == [("delete",)]
    assert query(ours, "SELECT * FROM sessions") == query(theirs, "SELECT * FROM sessions")
    [listed], [expected] = (
        secateur(ours, "sessions", "pinned"),
        json.loads(hermes_22.cli(theirs, "sessions", "pinned", "--json")),
    )
    assert expected.items() <= listed.items()


@pytest.mark.parametrize(("flags", "is_shown"), [([], False), (["--raw"], True)])
def test_config_get_masks_a_secret_on_a_terminal(tmp_path, flags, is_shown):
    (tmp_path / "config.yaml").write_text("model: {default: small, api_key: sk-secret}")
    screen, terminal = pty.openpty()
    home = {"HOME": tmp_path, "HERMES_HOME": tmp_path}
    subprocess.run([BINARY, "config", "get", "model", *flags], stdout=terminal, env=home, check=True)
    shown = os.read(screen, 1000)
    os.close(screen)
    os.close(terminal)
    assert b"small" in shown and (b"sk-secret" in shown) == is_shown
