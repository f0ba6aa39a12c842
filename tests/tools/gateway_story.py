"""Three users talk to a real gateway, before and after `secateur plugin enable` and a restart.

unshare -n gateway_story.py PEER HOME
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gateway import Gateway, output_of
from plugin_support import HANDLE, results, stubs
from support import BINARY, query, run

PEER, HOME = map(Path, sys.argv[1:])
DB = HOME / "state.db"
USERS = ["ann", "bob", "cyd"]

gateway = Gateway(PEER, HOME, protect_last_n=4, protect_first_n=1, proactive_prune_min_reclaim_tokens=1000)


def plugin(*arguments):
    command = [BINARY, "--json", "plugin", *arguments, "--python", PEER / "bin/python"]
    return json.loads(run(command, home=HOME).stdout)


def work(user, rounds=4):
    """Returns what the model was last sent."""
    return gateway.requests[gateway.turn(user, [output_of(380) for _ in range(rounds)])]["messages"]


def everyone_works(rounds):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda user: work(user, rounds), USERS))


def session_of(user):
    return query(DB, "SELECT id FROM sessions WHERE user_id = ? ORDER BY started_at DESC", user)[0][0]


def copies(session):
    """Rows that repeat an earlier call or result of their session."""
    is_call_or_result = "coalesce(tool_call_id, tool_calls) NOTNULL"
    lookup = f"SELECT content, tool_call_id, tool_calls FROM messages WHERE session_id = ? AND {is_call_or_result}"
    rows = query(DB, lookup, session)
    return len(rows) - len(set(rows))


def assert_no_copies():
    counts = {session: copies(session) for (session,) in query(DB, "SELECT id FROM sessions")}
    assert len(counts) >= len(USERS) and not any(counts.values()), counts


def recalled_by_the_model(user, handle):
    request = gateway.requests[gateway.turn(user, [("recall", {"handle": handle})])]
    return json.loads(results(request["messages"])[-1])["content"]


def assert_every_handle_recalls():
    rows = query(DB, "SELECT session_id, content FROM messages WHERE role = 'tool' AND (active OR compacted)")
    handles = {(session, handle) for session, body in rows for handle in HANDLE.findall(body)}
    assert len(handles) > 10
    for session, handle in handles:
        assert "output line 00380" in run([BINARY, "context", "recall", session, handle], home=HOME).stdout


with gateway:
    everyone_works(1)
    status = plugin("enable", "--prune-tokens", 8000)
    assert status["needs_restart"] and not status["active"] and status["gateway_pid"] == gateway.pid, status
    everyone_works(4)
    assert_no_copies()

with gateway:
    status = plugin("status")
    assert status["active"] and status["loaded_in"] == [gateway.pid], status
    assert all(stubs(sent) for sent in everyone_works(4))

    gateway.say("ann", "/undo")
    assert stubs(work("ann"))

    parent = session_of("bob")
    gateway.say("bob", "/branch")
    inherited = HANDLE.search(stubs(work("bob"))[0])[0]
    assert session_of("bob") != parent
    assert_no_copies()

    before_compaction = HANDLE.search(stubs(work("cyd", 1))[0])[0]
    gateway.say("cyd", "/compress", until="Compressed")
    from_compaction = copies(session_of("cyd"))
    sent = work("cyd", 6)
    assert "[CONTEXT COMPACTION" in json.dumps(sent) and stubs(sent[-14:])
    assert copies(session_of("cyd")) == from_compaction
    assert "output line 00001" in recalled_by_the_model("cyd", before_compaction)

    run([PEER / "bin/hermes", "sessions", "delete", parent, "--yes"], home=HOME)
    assert not query(DB, "SELECT 1 FROM messages WHERE session_id = ?", parent)
    assert "output line 00001" in recalled_by_the_model("bob", inherited)

assert_every_handle_recalls()
assert "secateur" not in (HOME / "logs" / "errors.log").read_text()
assert not plugin("status")["loaded_in"]
