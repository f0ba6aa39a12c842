"""Export and import, judged by real Hermes and on files that other agents wrote."""

import json
import sqlite3
from contextlib import closing

import pytest
from support import TRANSCRIPTS, Hermes, query, secateur

PLACEMENT = {"id", "display_identity", "display_order"}
VIEWS = """
    import inspect
    unseen = ("id", "_row_id", "_db_row_snapshot")
    result = {}
    for session in sessions:
        views = [db.get_messages_as_conversation(session)]
        if "include_compacted" in inspect.signature(db.get_messages).parameters:
            views += [db.get_messages(session, include_compacted=True), db.get_resume_conversations(session)[1]]
        result[session] = [[{k: v for k, v in m.items() if k not in unseen} for m in view] for view in views]
        result[session].append(db.get_session(session)["system_prompt"])
"""


def rows_of(db, table, like=None):
    """A table's rows without their placement, in the columns that the store `like` has."""
    with closing(sqlite3.connect(like or db)) as connection:
        columns = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
    kept = sorted(set(columns) - (PLACEMENT if table == "messages" else set()))
    order = "session_id, id" if table == "messages" else ", ".join(kept)
    return query(db, f"SELECT {', '.join(kept)} FROM {table} ORDER BY {order}") if kept else []


def views_of(hermes, db):
    return hermes.on_store(db, VIEWS, sessions=[row[0] for row in query(db, "SELECT id FROM sessions")])


def add_prompt_and_usage(hermes, db):
    code = """
        db.create_session("extra", "cli", model="m", system_prompt="Be brief. 简短")
        db.append_message("extra", "user", [{"type": "text", "text": "zebra é"}])
        db.update_token_counts("extra", input_tokens=5, output_tokens=7, model="m", api_call_count=1)
    """
    hermes.on_store(db, code)
    assert query(db, "SELECT count(*) FROM session_model_usage") != [(0,)]


def test_export_then_import_gives_back_every_row_and_column(hermes, grow, tmp_path):
    db, ours, theirs = grow(hermes), tmp_path / "ours.db", tmp_path / "theirs.db"
    add_prompt_and_usage(hermes, db)
    hermes.on_store(theirs, "")
    secateur(db, "sessions", "export", tmp_path / "all.jsonl")
    for target in (ours, theirs):
        secateur(target, "sessions", "import", tmp_path / "all.jsonl")
        for table in ("sessions", "messages", "system_prompts", "session_model_usage"):
            assert rows_of(target, table, like=db) == rows_of(db, table), table
    assert views_of(hermes, theirs) == views_of(hermes, db)
    hermes.assert_sound(theirs)
    if hermes.release != "0.19":
        assert views_of(hermes, ours) == views_of(hermes, db)


def test_an_export_of_0_22_goes_into_a_store_of_0_19(hermes_22, grow, tmp_path):
    db, old, target = grow(hermes_22), Hermes("0.19"), tmp_path / "state.db"
    add_prompt_and_usage(hermes_22, db)
    old.on_store(target, "")
    secateur(db, "sessions", "export", tmp_path / "all.jsonl")
    report = secateur(target, "sessions", "import", tmp_path / "all.jsonl")
    assert "messages.message_uid" in str(report["files"][0]["left_out"])
    assert rows_of(target, "messages") == rows_of(db, "messages", like=target)
    assert views_of(old, target)["extra"][-1] == "Be brief. 简短"
    old.assert_sound(target)


def test_we_import_what_hermes_exports(hermes, grow, tmp_path):
    db, target = grow(hermes), tmp_path / "state.db"
    add_prompt_and_usage(hermes, db)
    hermes.cli(db, "sessions", "export", tmp_path / "all.jsonl")
    hermes.on_store(target, "")
    assert len(secateur(target, "sessions", "import", tmp_path / "all.jsonl")["sessions"]) == 5
    assert views_of(hermes, target) == views_of(hermes, db)
    assert len(secateur(db, "sessions", "import", tmp_path / "all.jsonl")["already_there"]) == 5


def test_hermes_imports_what_we_export_with_its_own_keys(hermes_22, grow, tmp_path):
    db, target = grow(hermes_22), tmp_path / "state.db"
    add_prompt_and_usage(hermes_22, db)
    secateur(db, "sessions", "export", tmp_path / "ours.jsonl")
    hermes_22.cli(db, "sessions", "export", tmp_path / "theirs.jsonl")
    ours, theirs = (
        {session["id"]: session for session in map(json.loads, (tmp_path / name).read_bytes().splitlines())}
        for name in ("ours.jsonl", "theirs.jsonl")
    )
    for session in theirs.values():
        del session["timings"], ours[session["id"]]["secateur"]
    assert ours == theirs

    odd = "UPDATE messages SET content = CAST(x'e29c' AS TEXT), timestamp = 'soon' WHERE session_id = 'extra'"
    query(db, odd)
    secateur(db, "sessions", "export", tmp_path / "ours.jsonl", "--force")
    code = "result = db.import_sessions([json.loads(line) for line in open(path, 'rb')])"
    result = hermes_22.on_store(target, code, path=str(tmp_path / "ours.jsonl"))
    assert (result["ok"], result["imported"]) == (True, 5), result
    said = "SELECT role, content, tool_calls, active, compacted FROM messages WHERE session_id != 'extra'"
    assert query(target, f"{said} ORDER BY session_id, id") == query(db, f"{said} ORDER BY session_id, id")


def values_in(path):
    text, decoder = path.read_text().strip(), json.JSONDecoder()
    while text:
        value, end = decoder.raw_decode(text)
        yield value
        text = text[end:].lstrip()


def blocks_of(message):
    content = message["content"]
    return [block["type"] for block in content] if isinstance(content, list) else ["text"]


def count_chat(values):
    messages = values[0] if isinstance(values[0], list) else values[0]["messages"]
    return len(messages), sum(len(message.get("tool_calls") or []) for message in messages)


def count_anthropic(values):
    """Each result is a message, and so is each run of other blocks."""
    kinds = [
        "".join("R" if kind.endswith("tool_result") else "x" for kind in blocks_of(m)) for m in values[0]["messages"]
    ]
    calls = sum(kind.endswith("tool_use") for message in values[0]["messages"] for kind in blocks_of(message))
    return sum(run.count("R") + len(run.replace("R", " ").split()) for run in kinds), calls


def count_claude_code(values):
    messages = list({record["uuid"]: record["message"] for record in values if "message" in record}.values())
    answers = {message["id"] for message in messages if message["role"] == "assistant"}
    prompts = [message for message in messages if message["role"] == "user" and "tool_result" not in blocks_of(message)]
    blocks = [kind for message in messages for kind in blocks_of(message)]
    queued = [record for record in values if record.get("operation") == "remove"]
    return len(answers) + len(prompts) + len(queued) + blocks.count("tool_result"), blocks.count("tool_use")


def count_codex(values):
    """Calls belong to the assistant's message or call before them, if there is one."""
    items = [record["payload"] for record in values if record["type"] == "response_item"]
    kinds = [item.get("role") or item["type"].rpartition("_")[2] for item in items if item["type"] != "reasoning"]
    pairs = zip(["user", *kinds], kinds, strict=False)
    return sum(kind != "call" or before not in ("call", "assistant") for before, kind in pairs), kinds.count("call")


FOLDERS = {
    "anthropic-messages": ("anthropic", count_anthropic),
    "claude-code": ("claude-code", count_claude_code),
    "codex": ("codex", count_codex),
    "hermes-export": ("hermes", count_chat),
    "openai-chat": ("openai", count_chat),
}


@pytest.mark.recorded
@pytest.mark.parametrize("folder", FOLDERS)
def test_every_native_file_imports_with_the_counts_of_its_source(hermes_22, tmp_path, folder):
    db, (name, count), expected = tmp_path / "state.db", FOLDERS[folder], {}
    assert {path.name for path in (TRANSCRIPTS / "native").iterdir()} == set(FOLDERS)
    for path in (TRANSCRIPTS / "native" / folder).iterdir():
        report = secateur(db, "sessions", "import", path)
        assert report["files"][0]["format"] == name
        expected[report["sessions"][0]] = list(count(list(values_in(path))))
        assert secateur(db, "sessions", "import", path)["rows"] == 0
    code = """
        shown = {session: db.get_messages(session, include_inactive=True) for session in sessions}
        result = {session: [len(all), sum(len(m["tool_calls"] or []) for m in all)] for session, all in shown.items()}
    """
    assert expected and hermes_22.on_store(db, code, sessions=list(expected)) == expected
    assert secateur(db, "sessions", "check")["findings"] == []
