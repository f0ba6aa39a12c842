"""The logs that real Claude Code and Codex write, imported after every step of a conversation."""

import json
import re
import shlex
import sys
from types import SimpleNamespace

import pytest
from support import BINARY, PEERS, TOOLS, TRANSCRIPTS, query, run, secateur

sys.path.insert(0, str(TOOLS))
from mock_providers import INPUT_TOKENS, OUTPUT_TOKENS, texts


@pytest.fixture(scope="module", params=["claude", "codex"])
def story(request, tmp_path_factory):
    agent, home = request.param, tmp_path_factory.mktemp("home")
    ours = shlex.join([str(BINARY), "--json", "--db", str(home / "archive.db")])
    after_each_step = ["sh", "-c", f'{ours} sessions import --from {agent} >&2 && {ours} context show "$0"']
    program = PEERS / "agents" / "node_modules" / ".bin" / agent
    offline = ["unshare", "--net", "--map-root-user", sys.executable, TOOLS / "agent_stories.py"]
    done = run([*offline, agent, program, home, *after_each_step], timeout=300)
    *steps, requests = map(json.loads, done.stdout.splitlines())
    logs = home / {"claude": ".claude/projects", "codex": ".codex/sessions"}[agent]
    return SimpleNamespace(
        agent=agent, db=home / "archive.db", logs=logs, steps=steps, requests=requests, said=done.stderr
    )


def events_of_chat(messages):
    for message in messages:
        kind = message.get("tool_call_id") or ("assistant" if message["role"] == "assistant" else "user")
        yield from ((kind, text) for text in texts(message["content"]))
        yield from ((call["id"], call["function"]["name"]) for call in message.get("tool_calls", []))


def events_of_anthropic(request):
    """Without the system messages, in which Claude Code describes the environment and its tools."""
    for message in (message for message in request["messages"] if message["role"] != "system"):
        content = message["content"]
        for block in [{"text": content}] if isinstance(content, str) else content:
            if "tool_use_id" in block:
                yield block["tool_use_id"], "\n".join(texts(block["content"]))
            elif "input" in block:
                yield block["id"], block["name"]
            elif "text" in block and "Attribution for git commits" not in block["text"]:
                yield message["role"], block["text"]


def events_of_responses(request):
    """Without the first item, which is the system prompt."""
    for item in request["input"][1:]:
        if "call_id" in item:
            yield item["call_id"], item.get("name") or item["output"]
        else:
            yield "assistant" if item["role"] == "assistant" else "user", "\n".join(texts(item["content"]))


def without_attachments(events):
    """Claude Code sends an attached file before its prompt, and logs it after. It wraps a prompt typed in a turn."""
    wrapping = "The user sent a new message while you were working:\n"
    plain = ((kind, text.split(wrapping)[1].split("\n")[0] if wrapping in text else text) for kind, text in events)
    return [(kind, text.strip()) for kind, text in plain if not text.startswith(("<system-reminder>", "[Image"))]


def test_the_live_transcript_is_what_the_program_sent(story):
    answered = [step for step in story.steps if step["request"]]
    assert len(answered) >= 6
    for step in answered:
        sent = {"claude": events_of_anthropic, "codex": events_of_responses}[story.agent](step["request"])
        *asked, answer = without_attachments(events_of_chat(step["printed"]))
        assert asked == without_attachments(sent), step["typed"]
        assert answer[0] == "assistant"


def test_everything_typed_or_attached_is_kept_and_the_rewound_turn_is_withdrawn(story):
    stored = [text for (text,) in query(story.db, "SELECT content FROM messages WHERE role = 'user'")]
    attached = ["foxgloves", "data:image/"] if story.agent == "claude" else []
    typed = [text for step in story.steps for text in step["typed"]]
    assert [text for text in [*typed, *attached, "count the beds"] if not any(text in it for it in stored)] == []
    assert query(story.db, "SELECT active, compacted FROM messages WHERE content = 'paint it red'") == [(0, 0)]
    # The result is longer than Claude Code keeps in its log. Codex itself keeps only its start and its end.
    assert secateur(story.db, "sessions", "search", "15000" if story.agent == "claude" else "30000", "--role", "tool")


def test_sessions_have_their_titles_and_parents_and_usage_is_counted_once(story):
    main, listed = story.steps[0]["session"], secateur(story.db, "sessions", "list")
    assert {(it["title"], it["parent_id"]) for it in listed} == {("My garden", None), ("try a pond instead", main)}
    assert {it["preview"][:14] for it in listed} == {"please look at"}
    assert query(story.db, "SELECT count(*) FROM sessions WHERE parent_session_id = ?", main) == [(2,)]
    # Claude Code logs no usage for its own requests, such as that for a summary. A fork's log repeats its source's.
    logged = {number for log in story.logs.rglob("*.jsonl") for number in re.findall(r'"msg_(\d+)"', log.read_text())}
    requests = len(logged) if story.agent == "claude" else story.requests
    totals = query(story.db, "SELECT sum(input_tokens), sum(output_tokens) FROM sessions")
    assert totals == [(requests * INPUT_TOKENS, requests * OUTPUT_TOKENS)]
    assert "Hermes" not in story.said


def test_importing_step_by_step_gives_the_same_as_importing_at_the_end(story, hermes_22, tmp_path):
    fresh = tmp_path / "state.db"
    sessions = secateur(fresh, "sessions", "import", story.logs)["sessions"]
    assert len(sessions) == 3
    for session in sessions:
        live, history = (
            [secateur(db, *command, session) for db in (fresh, story.db)]
            for command in (["context", "show"], ["sessions", "show"])
        )
        assert live[0] == live[1]
        assert [[it["text"], it["live"]] for it in history[0]] == [[it["text"], it["live"]] for it in history[1]]
    assert all(file["unchanged"] for file in secateur(story.db, "sessions", "import", story.logs)["files"])
    assert secateur(story.db, "sessions", "check")["findings"] == []
    resumed = hermes_22.on_store(fresh, "result = [len(db.get_messages(it)) for it in sessions]", sessions=sessions)
    assert resumed == [len(secateur(fresh, "context", "show", session)) for session in sessions]


def test_one_log_leads_to_the_other_files_of_its_conversation(story, tmp_path):
    main, fork = story.steps[0]["session"], next(it for it in story.steps if "pond" in it["typed"][0])
    first, fork_log = (min(story.logs.rglob(f"*{session}.jsonl")) for session in (main, fork["session"]))
    assert len(secateur(tmp_path / "main.db", "sessions", "import", first)["sessions"]) == 2
    assert secateur(tmp_path / "main.db", "context", "show", main) == story.steps[-1]["printed"]
    secateur(tmp_path / "fork.db", "sessions", "import", fork_log)
    assert secateur(tmp_path / "fork.db", "context", "show", fork["session"]) == fork["printed"]


def typed_in(record):
    """The texts of a record that a user typed."""
    if record["type"] == "user":
        return texts(record["message"]["content"])
    if record.get("operation") == "enqueue":
        return [record["content"]]
    return [record["payload"]["message"]] if record.get("payload", {}).get("type") == "user_message" else []


@pytest.mark.recorded
@pytest.mark.parametrize("folder", ["claude-code", "codex"])
def test_every_text_that_a_user_typed_in_the_recorded_logs_is_kept(tmp_path, folder):
    db, logs = tmp_path / "state.db", TRANSCRIPTS / "native" / folder
    secateur(db, "sessions", "import", logs)
    lines = [line for log in logs.iterdir() for line in log.read_text().splitlines()]
    records = [json.JSONDecoder().raw_decode(line)[0] for line in lines]
    typed = [text for record in records for text in typed_in(record)]
    stored = [text for (text,) in query(db, "SELECT content FROM messages WHERE role = 'user'")]
    assert len(typed) >= 10 and [text for text in typed if not any(text in it for it in stored)] == []
    assert not any(title.startswith(("<", "[", "This session")) for (title,) in query(db, "SELECT title FROM sessions"))
