"""Our session with the OpenAI Agents SDK's own compaction, limits, reasoning items and other sessions."""

import asyncio
import json
import logging
from itertools import chain
from types import SimpleNamespace

import pytest
from adapter_support import EAGER, HANDLE, check_requests, log_of, size_of, turn
from agents import OpenAIResponsesCompactionSession, RunConfig, SessionSettings, ToolOutputImage, UserError
from agents.run import CallModelData, ModelInputData
from scripted_agents import Script, answer, chat_of_items, openai_agent, openai_turn, prompts_in
from strict_provider import check_responses
from support import secateur

from secateur import AlreadyExistsError, OverBudgetError
from secateur.agents import SecateurSession, recall_tool

COMPACTED = {"type": "compaction", "id": "cmp", "encrypted_content": "opaque"}


def talk(script, run, session, tools=(), filtered=None, streamed=False, **options):
    config = RunConfig(call_model_input_filter=filtered and filtered.input_filter)
    for prompts in prompts_in(run):
        agent = openai_agent(script, tools)
        asyncio.run(openai_turn(agent, prompts, streamed, session=session, run_config=config, **options))


def after(run, session):
    talk(Script.of(run), run, session)
    return session


def items_of(session):
    return asyncio.run(session.get_items())


def history_of(session):
    return chat_of_items(asyncio.run(session.get_full_history()))


def compacting(session, wanted=True):
    """The SDK's wrapper, and the inputs that it sent to be compacted. Like the API, it repeats the user's messages."""
    inputs = []

    async def compact(input, **_):
        inputs.append(input)
        said = [item["content"] for item in input if item.get("role") == "user"]
        parts = [it if isinstance(it, list) else [{"type": "input_text", "text": it}] for it in said]
        output = [{"type": "message", "role": "user", "content": content} for content in parts]
        return SimpleNamespace(output=[*output, COMPACTED | {"id": f"cmp{len(inputs)}"}])

    client = SimpleNamespace(responses=SimpleNamespace(compact=compact))
    how = {"client": client, "compaction_mode": "input", "should_trigger_compaction": lambda _: wanted}
    return OpenAIResponsesCompactionSession("chat", session, **how), inputs


@pytest.mark.parametrize("way", ["plain", "pruned", "filtered", "filtered and streamed"])
def test_the_sdks_automatic_compaction_runs_and_archives(address, way):
    run, session = turn(0) + turn(1), SecateurSession("chat", address, prune=None if way == "plain" else EAGER)
    wrapper, inputs = compacting(session)
    script = Script.of(run)
    talk(script, run, wrapper, filtered=session if "filtered" in way else None, streamed="streamed" in way)
    assert len(inputs) == 2 and chat_of_items(inputs[-1]) == [*script.requests[-1], run[-1]]
    said = [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": f"Do task{n}."}]} for n in (0, 1)
    ]
    assert items_of(session) == [*said, COMPACTED | {"id": "cmp2"}] and history_of(session) == run
    [hit] = session.store.search("part0_0_a", roles=["tool"])
    assert session.store.recall("chat", hit["handle"]) == log_of("0_0_a")


def test_the_sdks_compaction_and_a_budget_work_together(tmp_path):
    run, session = turn(0) + turn(1) + turn(2), SecateurSession("chat", tmp_path / "state.db", budget=3000)
    script, (wrapper, inputs) = Script.of(run), compacting(session)
    talk(script, run, wrapper, filtered=session)
    assert inputs and history_of(session) == run
    check_requests(script, 3000)


class Logged(SecateurSession):
    added = 0

    async def add_items(self, items):
        self.added += 1
        await super().add_items(items)


@pytest.mark.parametrize("kind", [SecateurSession, Logged])
def test_a_manual_compaction_archives_and_clearing_still_deletes(address, kind):
    session = after(turn(0), kind("chat", address, prune=EAGER))
    wrapper, _ = compacting(session, wanted=False)
    asyncio.run(wrapper.run_compaction({"force": True}))
    assert len(items_of(session)) == 2 and history_of(session)[: len(turn(0))] == turn(0)
    asyncio.run(wrapper.clear_session())
    assert session.store.search("part0_0_a") == [] == session.store.list_sessions()


def test_a_compaction_gives_way_to_an_item_that_arrives_meanwhile(address):
    session, late = SecateurSession("chat", address), {"role": "user", "content": "Wait."}
    wrapper, _ = compacting(session)
    compact = wrapper.client.responses.compact

    async def interrupted(**arguments):
        await SecateurSession("chat", address).add_items([late])
        return await compact(**arguments)

    wrapper.client.responses.compact = interrupted
    after(turn(0, 1), wrapper)
    assert chat_of_items(items_of(session)) == [*turn(0, 1), late]


def test_a_limit_never_sends_a_result_without_its_call():
    run = turn(0, 1) + turn(1, 1)
    script, session = Script.of(run), SecateurSession("chat", session_settings=SessionSettings(limit=3))
    talk(script, run, compacting(session, wanted=False)[0])
    assert script.requests[2] == run[4:6]
    check_requests(script, 10_000)


def test_a_mistyped_session_setting_is_refused():
    with pytest.raises(TypeError, match="limt"):
        SecateurSession("chat", session_settings={"limt": 3})
    assert SecateurSession("chat", session_settings={"limit": 3}).session_settings == SessionSettings(limit=3)


def test_without_the_filter_each_run_starts_within_the_budget():
    run = [*chain(*(turn(number, 2) for number in range(3)))]
    script, session = Script.of(run), SecateurSession("chat", budget=3000)
    talk(script, run, session)
    assert max(map(size_of, script.requests[::3])) <= 3000 < size_of(run[:8]) and history_of(session) == run


def reasoned_round(number, words):
    summary = [{"type": "summary_text", "text": text} for text in (f"plan{number}x " * words, "Then check it.")]
    return [
        {"type": "reasoning", "id": f"rs_{number}", "summary": summary, "encrypted_content": "opaque"},
        {"type": "function_call", "id": f"fc_{number}_", "call_id": f"c{number}", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": f"c{number}", "output": "ok"},
    ]


def printed(text):
    return {"stdout": text, "stderr": "warning", "outcome": {"type": "exit", "exit_code": 1}}


def local_round(kind, id, text):
    call, output = {
        "custom_tool": ({"name": "patch", "input": text}, "ok"),
        "apply_patch": ({"operation": {"type": "create_file", "path": "a", "diff": text}}, "ok"),
        "shell": ({"action": {"commands": ["make", "ls"]}}, [printed(text), printed("a")]),
    }[kind]
    return [
        {"type": f"{kind}_call", "call_id": id, **call},
        {"type": f"{kind}_call_output", "call_id": id, "output": output},
    ]


@pytest.mark.parametrize("kind", ["custom_tool", "apply_patch", "shell"])
def test_the_text_of_other_local_tools_is_counted_and_searched(kind):
    session, items = SecateurSession("chat", budget=3000), [{"role": "user", "content": "Go."}]
    asyncio.run(session.add_items(items))
    for number in range(6):
        items += local_round(kind, f"c{number}", f"word{number}x " * 500)
        asyncio.run(session.add_items(items[-2:]))
        assert json.dumps(items_of(session)).count("x ") <= 2000
    assert session.store.search("word0x") and asyncio.run(session.get_full_history()) == items


def test_a_shell_output_becomes_a_stub_in_the_shape_of_a_shell_output():
    session = SecateurSession("chat", prune=EAGER)
    items = [{"role": "user", "content": "Go."}, *chain(*(local_round("shell", id, log_of(id)) for id in "abcdef"))]
    asyncio.run(session.add_items(items))
    sent = asyncio.run(session.input_filter(CallModelData(ModelInputData(items, None), None, None))).input
    first, second = sent[2]["output"]
    assert sent == items_of(session) and second == printed("") | {"stderr": ""}
    assert session.store.recall("chat", HANDLE.search(first["stdout"])[0]) == log_of("a") + "\nwarning\na\nwarning"


def test_a_reasoning_summary_is_found_by_search(address):
    session, items = SecateurSession("chat", address), reasoned_round(1, 1)
    asyncio.run(session.add_items(items))
    assert items_of(session) == items
    assert [len(session.store.search(words)) for words in ("plan1x", "then check", "opaque")] == [1, 1, 0]


def test_items_as_the_first_release_stored_them_come_back(store):
    reasoning, call, output = reasoned_round(1, 1)
    function = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    rows = [
        ({"role": "assistant", "content": None}, [], reasoning),
        ({"role": "assistant", "content": None, "tool_calls": [function]}, ["arguments"], call | {"arguments": None}),
        ({"role": "tool", "tool_call_id": "c1", "content": "ok"}, ["output"], output | {"output": None}),
    ]
    store.append_batch("s", [row | {"openai_agents_item": json.dumps([1, path, rest])} for row, path, rest in rows])
    assert items_of(SecateurSession("s", store.path)) == [reasoning, call, output]


def test_a_compaction_never_parts_a_reasoning_item_from_its_call():
    session = SecateurSession("chat", budget=3000)
    asyncio.run(session.add_items([{"role": "user", "content": "Go."}]))
    for number in range(12):
        asyncio.run(session.add_items(reasoned_round(number, 300)))
        check_responses({"input": items_of(session), "tools": []})
    assert len(items_of(session)) < 20


@pytest.mark.parametrize("found_by", ["context", "session_of"])
def test_one_recall_tool_reads_the_session_of_each_run(tmp_path, found_by):
    def recall(request):
        return answer("", [("r", "recall", {"handle": HANDLE.search(request[2]["content"])[0]})])

    sessions = {name: after(turn(name), SecateurSession(name, tmp_path / "state.db", prune=EAGER)) for name in "ab"}
    tool = recall_tool(sessions.get if found_by == "session_of" else None)
    for name, session in sessions.items():
        script = Script(iter([recall, answer("Read.")]), {}, [])
        talk(script, turn(name), session, [tool], context=name if found_by == "session_of" else session)
        assert json.loads(script.requests[-1][-1]["content"])["content"].startswith(f"part{name}_0_a")
    with pytest.raises(UserError, match="finds no SecateurSession"):
        talk(Script(iter([recall]), {}, []), turn("a"), sessions["a"], [tool])


def test_an_image_is_recalled_as_an_image():
    def recall(request):
        return answer("", [("r", "recall", {"handle": HANDLE.search(str(request[2]["content"]))[0]})])

    run, session, url = turn(0), SecateurSession("chat", prune=EAGER), "data:image/png;base64,AAAA"
    script = Script.of(run)
    script.results["0_0_a"] = ToolOutputImage(image_url=url)
    script.replies = chain(script.replies, [recall, answer("Seen.")])
    talk(script, [*run, {"role": "user", "content": "Show it."}], session, [recall_tool()], filtered=session)
    assert script.requests[-1][-1]["content"][1] == {"type": "input_image", "image_url": url}


@pytest.mark.parametrize("given", ["Help.", "Ask.", "Do task0."], ids=["new", "latest prompt", "folded prompt"])
def test_an_agent_that_runs_as_a_tool_gets_only_its_own_input(given):
    own, run = [{"role": "user", "content": given}, *turn("inner")[1:]], turn(0) + turn(1)
    inner, script, session = Script.of(own), Script.of(run), SecateurSession("chat", budget=3000)
    script.replies = chain(script.replies, [answer("", [("t", "ask", {"input": given})]), answer("Done.")])
    tool = openai_agent(inner).as_tool("ask", "Asks another agent.")
    talk(script, [*run, {"role": "user", "content": "Ask."}], session, [tool], filtered=session)
    assert inner.requests == [own[:at] for at in (1, 4, 7, 10)]
    assert script.requests[-1][-1]["content"] == "Finished taskinner."


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("owner", [None, "ann"])
def test_a_first_prompt_over_the_budget_is_not_sent(streamed, owner):
    script, session = Script.of(turn(0)), SecateurSession("chat", budget=1000, owner=owner)
    with pytest.raises(OverBudgetError):
        talk(script, [{"role": "user", "content": "Long. " * 2000}], session, filtered=session, streamed=streamed)
    assert script.requests == []


def test_a_copy_of_a_pruned_session_has_the_originals(tmp_path, address):
    old, new = after(turn(0), SecateurSession("old", tmp_path / "old.db", prune=EAGER)), SecateurSession("new", address)
    items = json.loads(json.dumps(items_of(old)))
    asyncio.run(new.add_items(items))
    asyncio.run(old.clear_session())
    assert items_of(new) == items and history_of(new) == turn(0)
    assert new.store.recall("new", HANDLE.search(json.dumps(items))[0]) == log_of("0_0_a")


def test_a_copy_of_a_compacted_session_has_the_whole_history():
    run, new = turn(0) + turn(1), SecateurSession("new", budget=3000)
    old = after(run, SecateurSession("old", budget=3000))
    asyncio.run(new.add_items(items_of(old)))
    assert history_of(new) == run and size_of(chat_of_items(items_of(new))) <= 3000


def test_a_stub_does_not_bring_another_owners_text_and_a_lost_original_is_logged(tmp_path, caplog):
    old = after(turn("own"), SecateurSession("old", tmp_path / "state.db", prune=EAGER, owner="ann"))
    items, other = items_of(old), SecateurSession("other", tmp_path / "state.db", owner="bob")
    asyncio.run(other.add_items(items))
    assert history_of(other) == chat_of_items(items) != turn("own") and "another owner" in caplog.text
    caplog.clear()
    thief = SecateurSession("old", tmp_path / "state.db", owner="bob")
    for call in (
        thief.get_items,
        thief.get_full_history,
        thief.pop_item,
        thief.clear_session,
        lambda: thief.add_items(items),
    ):
        with pytest.raises(AlreadyExistsError, match="does not belong to 'bob'"):
            asyncio.run(call())
    assert items_of(old) == items
    asyncio.run(old.clear_session())
    with caplog.at_level(logging.WARNING):
        asyncio.run(SecateurSession("late", owner="ann").add_items(items))
    assert "without their originals" in caplog.text


def test_a_call_id_that_each_run_uses_again_gets_its_own_cut():
    session = SecateurSession("chat", budget=3000)
    for number, words in enumerate([5, 5000]):
        run = [
            {"role": "user", "content": f"go {number}"},
            answer("", [("call_0", "build", {"part": number})]),
            {"role": "tool", "tool_call_id": "call_0", "content": "hedge " * words},
            answer("done"),
        ]
        talk(script := Script.of(run), run, session, filtered=session)
    assert size_of(script.requests[-1]) <= 3000
    assert json.dumps(script.requests[-1]).count("[cut from") == 1


def shortened(session, items):
    data = CallModelData(ModelInputData(items, None), None, None)
    return asyncio.run(session.input_filter(data)).input


def test_a_request_never_gets_the_stub_of_another_call_with_its_id():
    session = after(turn(0) + turn(1), SecateurSession("chat", prune=EAGER))
    stub = next(item for item in items_of(session) if HANDLE.search(item.get("output", "")))
    call = {"type": "function_call", "call_id": stub["call_id"], "name": "build", "arguments": '{"part": "sub"}'}
    request = [{"role": "user", "content": "help"}, call, stub | {"output": "its own"}]
    assert shortened(session, request) == request


def test_the_prompts_of_failed_runs_are_folded_too():
    session = SecateurSession("chat", budget=3000)
    for number in range(6):
        prompt = {"role": "user", "content": f"ask{number} " + "hedge " * 800}
        request = [*items_of(session), prompt]
        asyncio.run(session.add_items([prompt]))
        sent = shortened(session, request)
        assert sent[-1] == prompt or sent[-2] == prompt
        assert size_of(chat_of_items(sent)) <= 3000


def test_a_hosted_approval_stays_with_its_request():
    session, request = SecateurSession("chat", budget=1200), [{"role": "user", "content": "go"}]
    asyncio.run(session.add_items(request))
    for number in range(4):
        new = [
            {"type": "mcp_approval_request", "id": f"ask{number}", "name": "n", "arguments": "{}"},
            {"type": "function_call", "call_id": f"call{number}", "name": "f", "arguments": "hedge " * 300},
            {"type": "function_call_output", "call_id": f"call{number}", "output": "ok"},
            {"type": "mcp_approval_response", "approval_request_id": f"ask{number}", "approve": True},
        ]
        asyncio.run(session.add_items(new))
        sent = shortened(session, request := request + new)
        assert sent[-4:] == new
        assert {it["approval_request_id"] for it in sent if "approve" in it} <= {it.get("id") for it in sent}
        asyncio.run(session.add_items(said := [{"role": "assistant", "content": f"ok{number}"}]))
        request += said
    assert len(sent) < len(request) - 1


def test_an_owner_reads_and_clears_a_frozen_session_and_nobody_else_does(tmp_path):
    own, other = (SecateurSession("chat", tmp_path / "state.db", owner=owner) for owner in ("ann", "bob"))
    after(turn(0), own).store.end_session("chat", "done")
    secateur(tmp_path / "state.db", "sessions", "freeze", "chat", "--online")
    asyncio.run(other.clear_session())
    assert (history_of(other), history_of(own)) == ([], turn(0))
    asyncio.run(own.clear_session())
    assert own.store.list_sessions(frozen=True) == []
