"""What every adapter must do, with the real framework and a scripted model."""

import gc
import json
from itertools import chain

import pytest
from adapter_support import CHATS, EAGER, HANDLE, check_requests, log_of, size_of, turn
from scripted_agents import Script, answer, prompts_in, read_recording
from servers import PASSWORD
from support import TRANSCRIPTS

from secateur import InvalidInputError, OverBudgetError, SecateurError

pytestmark = pytest.mark.parametrize("kind", CHATS)


def play(chat, run):
    """Every other turn is streamed, and there is a restart halfway."""
    turns = prompts_in(run)
    for number, prompts in enumerate(turns):
        if number == len(turns) // 2:
            chat.store = chat.agent = chat.sessions = None
            gc.collect()
            chat.restart()
        chat.say(prompts, streamed=number % 2 == 1)


def look_up(chat, query, id="chat"):
    """The model searches, and recalls the first result that it finds, page by page."""
    pages = []

    def replies():
        yield answer("", [("find", "search_history", {"query": query})])
        offset, handle = 0, []

        def recall(request):
            reply = json.loads(request[-1]["content"])
            handle.extend(hit["handle"] for hit in reply.get("hits", ()) if hit["role"] == "tool")
            if "content" in reply:
                pages.append(reply)
            start = pages[-1]["next_offset"] if pages else offset
            if start is None or not handle:
                return answer("Read.")
            return answer("", [(f"read{start}", "recall", {"handle": handle[0], "offset": start})])

        while True:
            yield recall

    chat.script.replies = replies()
    chat.say(["Look it up."], id=id)
    return "".join(page["content"] for page in pages)


@pytest.mark.recorded
def test_300_recorded_steps_stay_within_the_budget_and_lose_nothing(kind, tmp_path):
    run = read_recording(TRANSCRIPTS / "chat" / "codex-git-sync-f2725f595f5c-2.jsonl.gz", 300)
    chat = kind(Script.of(run), tmp_path / "state.db", budget=16_000)
    play(chat, run)
    assert len(chat.script.requests) > 300 and chat.history() == run[1:]

    def recall(request):
        return answer("", [("again", "recall", {"handle": HANDLE.findall(summary.split("<outline>")[1])[0]})])

    [summary] = [it["content"] for it in chat.script.requests[-1] if it["content"].startswith("[CONTEXT SUMMARY]")]
    chat.script.replies = iter([recall, answer("Read.")])
    chat.say(["Read the oldest result in the outline."])
    page = json.loads(chat.script.requests[-1][-1]["content"])
    originals = [it["content"] for it in run if len(it["content"]) == page["total_chars"]]
    assert page["content"] and any(original.startswith(page["content"]) for original in originals)
    check_requests(chat.script, 16_000)


def test_a_long_chat_stays_within_the_budget_and_can_be_searched_and_recalled(kind, address):
    run = [{"role": "system", "content": "Build with care. " * 200}, *chain(*map(turn, range(4)))]
    chat = kind(Script.of(run), address, prune=EAGER, budget=4500, summarize=lambda prompt: "All goes well.")
    play(chat, run)
    assert size_of(run) > 4 * 4500 and chat.history() == run[1:]
    assert sum("All goes well." in message["content"] for message in chat.script.requests[-1]) == 1
    assert look_up(chat, "part0_0_a") == log_of("0_0_a")
    check_requests(chat.script, 4500)


def test_a_prune_sends_stubs_and_keeps_every_message(kind, tmp_path):
    run = turn(0) + turn(1)
    chat = kind(Script.of(run), tmp_path / "state.db", prune=EAGER)
    play(chat, run)
    last = chat.script.requests[-1]
    assert len(last) == len(run) - 1 and last[-1] == run[-2] and chat.history() == run
    assert chat.store.recall("chat", HANDLE.search(last[2]["content"])[0]) == run[2]["content"]


def test_with_no_settings_requests_are_unchanged_and_repeated_messages_are_all_stored(kind, tmp_path):
    run = [{"role": "user", "content": "Again."}, answer("Yes.")] * 3 + turn(0, steps=1)
    chat = kind(Script.of(run), tmp_path / "state.db")
    play(chat, run)
    assert chat.script.requests == [run[:at] for at, message in enumerate(run) if message["role"] == "assistant"]
    assert chat.history() == run


def test_a_prompt_that_repeats_a_folded_one_is_sent(kind, tmp_path):
    run = [m | {"content": "Go on."} if m["role"] == "user" else m for m in chain(*(turn(n, 2) for n in range(4)))]
    chat = kind(Script.of(run), tmp_path / "state.db", budget=3000)
    play(chat, run)
    firsts = chat.script.requests[::3]
    assert [request[-1]["content"] for request in firsts] == ["Go on."] * 4 and chat.history() == run
    check_requests(chat.script, 3000)


def test_a_prompt_that_looks_like_a_summary_is_sent(kind, tmp_path):
    pasted = {"role": "user", "content": "[CONTEXT SUMMARY]: from another chat."}
    run = [*turn(0, 2), pasted, answer("Read.")]
    chat = kind(Script.of(run), tmp_path / "state.db", budget=3000)
    play(chat, run)
    assert chat.script.requests[-1][-1] == pasted and chat.history() == run


def test_one_agent_keeps_chats_and_owners_apart(kind, address):
    chat = kind(Script.of(turn("secret")), address, prune=EAGER, owner="ann")
    chat.say(["Do it."], id="anns")
    handle = HANDLE.search(chat.script.requests[-1][2]["content"])[0]
    assert look_up(chat, "partsecret_0_a", id="second") == ""
    assert [session["id"] for session in chat.store.list_sessions(owner="ann")] == ["second", "anns"]

    other = kind(
        Script(iter([answer("", [("r", "recall", {"handle": handle})]), answer("No.")]), {}, []), address, owner="bob"
    )
    other.say(["Read it."])
    assert set(json.loads(other.script.requests[-1][-1]["content"])) == {"error"}
    before = chat.store.messages("anns")
    with pytest.raises(SecateurError, match="'anns' does not belong to 'bob'"):
        other.say(["Mine now."], id="anns")
    assert len(other.script.requests) == 2 and chat.store.messages("anns") == before


def test_a_request_that_cannot_fit_is_not_sent(kind, tmp_path):
    chat = kind(Script(iter([]), {}, [], "Be careful. " * 500), tmp_path / "state.db", budget=1000)
    with pytest.raises(OverBudgetError, match="instructions"):
        chat.say(["Hello."])
    assert chat.script.requests == [] and chat.history() == [{"role": "user", "content": "Hello."}]


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"prune": {"prune_token": 1}}, "`prune`.*prune_token"),
        ({"prune": True}, "`prune`"),
        ({"budget": "8k"}, "`budget` is '8k'"),
        ({"budget": 0}, "`budget` is 0"),
        ({"summarize": str}, "needs a `budget`"),
        ({"owner": 7}, "`owner` is 7"),
    ],
)
def test_a_mistyped_setting_is_refused_at_once(kind, store, settings, named):
    with pytest.raises(InvalidInputError, match=named):
        kind(Script(iter([]), {}, []), store.path, **settings)


def test_a_password_is_never_shown(kind, quick_server):
    with pytest.raises(SecateurError) as refusal:
        kind(Script(iter([]), {}, []), quick_server.url(password=f"{PASSWORD}-wrong"))
    chat = kind(Script(iter([]), {}, []), quick_server.url(schema="shown"))
    assert PASSWORD not in f"{refusal.value} {refusal.value!r} {chat.agent!r} {vars(chat.agent)} {chat.store!r}"
