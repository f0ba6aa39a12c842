"""The Python client stores awkward text exactly as Hermes does."""

from support import BINARY, query

from secateur import Store

TEXTS = ["a\0b", "\0json:[1]", "lone \ud800 and \udfff", "split \ud83d\ude00 pair", "whole 😀"]
PROGRAM = """
    db.create_session("theirs", "cli")
    for message in eval(messages):
        db.append_message("theirs", **message)
"""


def messages_with(text):
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": text}}
    return [
        {"role": "user", "content": text},
        {"role": "user", "content": [{"type": "text", "text": text}]},
        {"role": "assistant", "content": None, "tool_calls": [call], "reasoning": text},
        {"role": "tool", "content": text, "tool_call_id": "c"},
    ]


def test_lone_surrogates_and_nuls_are_stored_as_hermes_stores_them(hermes_22, tmp_path, monkeypatch):
    monkeypatch.setenv("SECATEUR_BIN", str(BINARY))
    db, messages = tmp_path / "state.db", [message for text in TEXTS for message in messages_with(text)]
    # JSON would join the split pair on the way.
    hermes_22.on_store(db, PROGRAM, messages=ascii(messages))
    with Store(db) as store:
        store.append_batch(store.create_session("ours"), messages)
        assert store.messages("ours") == store.messages("theirs")
        assert store.messages("ours")[9]["content"] == [{"type": "text", "text": TEXTS[2]}]
    columns = "SELECT hex(content), hex(tool_calls), hex(reasoning) FROM messages WHERE session_id = ? ORDER BY id"
    assert query(db, columns, "ours") == query(db, columns, "theirs")
    hermes_22.assert_sound(db)
