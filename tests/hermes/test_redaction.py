"""Our redaction beside Hermes's own, and what it does to real transcripts."""

import json
import random
import string

import pytest
from support import TRANSCRIPTS, query, secateur

# The prefixes come from the installed Hermes, so that one which it learns later fails this test.
PLANT_KEYS = """
    import re
    from agent.redact import _PREFIX_PATTERNS
    plain = [pattern.replace(r"\\d+", "1").replace("[baprs]", "b") for pattern in _PREFIX_PATTERNS]
    starts = [re.match(r"[^[(]*", pattern)[0].replace("\\\\", "") for pattern in plain]
    result = [start + (secret.upper() if start == "AKIA" else secret) for start, secret in zip(starts, secrets)]
"""
FORMS = [
    "OPENAI_API_KEY={}",
    "export MY_SERVICE_TOKEN='{}'",
    "DB_PW = {}",
    "MYSQL_PASS={}",
    "openai_key={}",
    "spring.datasource.password={}",
    "password={}",
    "5|      ADS_API_TOKEN: {}",
    "client_secret: {}",
    "api key: {}",
    '{{"apiKey": "{}"}}',
    'it said {{"key_material": "{}"}} and left',
    '{{"output": "{{\\"access_token\\": \\"{}\\"}}"}}',
    "{{'BRAVE_API_KEY': '{}'}}",
    "Authorization: Bearer {}",
    "curl -H 'Proxy-Authorization: {}' example.org",
    "x-goog-api-key: {}",
    "bot12345678:{}",
    "postgresql://ann:{}@db.example/main",
    "https://{}@git.example/repo",
    "eyJ{}.eyJzdWIiOiIxIn0.c2lnbmF0dXJl",
    "0123456789abcdef0123456789abcdef.{}",
    "grant_type=code&code={}&state=1",
    "-----BEGIN OPENSSH PRIVATE" + " KEY-----\n{}\n-----END OPENSSH PRIVATE KEY-----",
]


def test_everything_that_hermes_masks_is_masked(hermes_22, tmp_path):
    db, rng = tmp_path / "state.db", random.Random(15)
    secrets = ["".join(rng.choices(string.ascii_letters + string.digits, k=40)) for _ in range(200)]
    keys = hermes_22.on_store(db, PLANT_KEYS, secrets=secrets)
    planted = [*keys, *(form.format(secret) for form, secret in zip(FORMS, secrets[::-1], strict=False))]
    planted += ["call +15551234567", "PASSWORD=hunter2", "sk-aB3aB\u200b3aB3aB3aB3xyzzy"]
    code = """
        db.create_session("planted", "cli")
        for text in planted:
            db.append_message("planted", "user", text)
    """
    hermes_22.on_store(db, code, planted=planted)
    hermes_22.cli(db, "sessions", "export", "--redact", tmp_path / "theirs.jsonl")
    secateur(db, "sessions", "export", "--redact", tmp_path / "ours.jsonl")
    theirs, ours = (json.loads((tmp_path / f"{name}.jsonl").read_text())["messages"] for name in ("theirs", "ours"))
    assert sum(message["content"] != text for message, text in zip(theirs, planted, strict=True)) >= len(keys) + 20
    middles = [*(secret[10:16] for secret in secrets), "555123", "hunter2", "xyzzy"]
    left = [message["content"] for message in ours]
    assert [text for text in left if any(it in text or it.upper() in text for it in middles)] == []
    assert all("[REDACTED]" in text for text in left)


@pytest.mark.recorded
def test_under_half_a_percent_of_the_recorded_transcripts_changes(tmp_path):
    db, redacted = tmp_path / "state.db", tmp_path / "redacted.db"
    secateur(db, "sessions", "import", TRANSCRIPTS / "chat")
    secateur(db, "sessions", "export", "--redact", tmp_path / "all.jsonl")
    secateur(redacted, "sessions", "import", tmp_path / "all.jsonl")
    every = "SELECT ifnull(content, '') || ifnull(tool_calls, '') FROM messages ORDER BY session_id, id"
    before, after = ("".join(text for (text,) in query(store, every)) for store in (db, redacted))
    masks = after.count("[REDACTED]") - before.count("[REDACTED]")
    removed = len(before) - len(after) + masks * len("[REDACTED]")
    print(f"{masks} masks replace {removed / len(before):.3%} of the text")
    assert masks > 0 and removed < 0.005 * len(before)
