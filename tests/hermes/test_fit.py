"""Real Hermes on sessions that `fit` has compacted."""

import gzip
import json

from plugin_support import Home
from support import SAMPLE, query, secateur

READ = """
    paged, (sent, resumed) = db.get_messages(session, include_compacted=True), db.get_resume_conversations(session)
    result = [[[m["role"], m["content"] or ""] for m in shown] for shown in (paged, resumed, sent)]
"""
TODO = [
    {
        "role": "assistant",
        "content": "Planning.",
        "tool_calls": [{"id": "t", "type": "function", "function": {"name": "todo", "arguments": "{}"}}],
    },
    {"role": "tool", "tool_call_id": "t", "content": '{"todos": []}'},
]


def said(pairs):
    """Hermes trims text as it loads it."""
    return [(role, (content or "").strip()) for role, content in pairs]


def is_summary(pair):
    return pair[1].startswith("[CONTEXT SUMMARY]:")


def test_hermes_displays_each_message_once_and_in_order(hermes_22, tmp_path):
    db, file = tmp_path / "state.db", tmp_path / "run.jsonl"
    given = [json.loads(line) for line in gzip.decompress(SAMPLE.read_bytes()).splitlines()][:400]
    first_request = next(at for at, message in enumerate(given) if message["role"] == "user")
    given[first_request + 1 : first_request + 1] = TODO
    file.write_text("".join(json.dumps(message) + "\n" for message in given))
    # Hermes makes the store, so that its display triggers are in place.
    hermes_22.on_store(db, "pass")
    for flags in (["--prune-tokens", 0], ["--min-result-chars", 400, "--protect-last-n", 4]):
        report = secateur(db, "context", "replay", file, "--budget", 12_000, *flags)
        [session] = report["sessions"]
        assert report["compactions"] > 1
        for _ in ("as compacted", "with one compaction undone"):
            *displays, sent = map(said, hermes_22.on_store(db, READ, session=session))
            live = said((m["role"], m["content"]) for m in secateur(db, "context", "show", session))
            assert "".join("".join(text.split()) for _, text in sent) == "".join(
                "".join(text.split()) for _, text in live
            )
            for display in displays:
                messages = [pair for pair in display if not is_summary(pair)]
                assert len(display) - len(messages) == 1
                for (role, text), wanted in zip(messages, said((m["role"], m["content"]) for m in given), strict=True):
                    assert (role, text) == wanted or (role == wanted[0] == "tool" and "recall:" in text[-23:])
            secateur(db, "context", "restore", session, "--compaction")
    assert secateur(db, "sessions", "check")["findings"] == []
    hermes_22.assert_sound(db)


def test_a_real_agent_resumes_after_a_fit_and_a_fit_follows_its_turns(hermes_22, tmp_path):
    home = Home(hermes_22, tmp_path / "home")
    for start in (0, 10):
        home.chat(["rounds", start, start + 10], resume=start > 0)
        assert secateur(home.db, "context", "fit", home.session(), "--budget", 8000)["compacted"]
    live, rows = home.live(), home.count()
    [request] = home.chat(resume=True)
    sent = json.dumps(request)
    assert all(json.dumps((message["content"] or "").strip())[1:-1] in sent for message in live)
    assert home.count() == rows + 2
    displays = hermes_22.on_store(home.db, READ, session=home.session())[:2]
    turn = ["user", *["assistant", "tool"] * 10, "assistant"]
    for display in displays:
        assert [pair[0] for pair in display if not is_summary(pair)] == [*turn, *turn, "user", "assistant"]
    assert query(home.db, "SELECT count(*) FROM sessions") == [(1,)]
