"""`SecateurMiddleware` where LangGraph's state and the stored history part ways."""

import asyncio
import json
import random
import runpy
import sqlite3
from contextlib import closing
from itertools import chain

import pytest
from adapter_support import EAGER, HANDLE, check_requests, example_script, history_in, log_of, turn
from langchain.agents.middleware import (
    ClearToolUsesEdit,
    ContextEditingMiddleware,
    HumanInTheLoopMiddleware,
    SummarizationMiddleware,
    wrap_model_call,
)
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from scripted_agents import LangChainModel, Script, answer, chat_of_langchain, langchain_agent, prompts_in
from support import ROOT, query, secateur

from secateur import InvalidInputError, SecateurError
from secateur.langchain import SecateurMiddleware

THREAD = {"configurable": {"thread_id": "chat"}}
MARKS_1 = [
    ("02837d03041f9fe8c1047c91", "56248a20e43514cea389aab8"),
    ("204c32732744e0db638e168f", "3b3b10f5a537c7499b5078bf"),
]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def turns(count):
    return [*chain(*(turn(number, 2) for number in range(count)))]


def say(agent, *prompts, config=THREAD, **options):
    for prompt in prompts:
        state = agent.invoke({"messages": [("user", prompt)]}, config, **options)
    return state["messages"]


def after(run, address, *others, **settings):
    """An agent that has been through a run, and from then on only answers."""
    script, middleware = Script.of(run), SecateurMiddleware(address, **settings)
    script.replies = chain(script.replies, (answer(f"Answer {number}.") for number in range(1000)))
    agent = langchain_agent(script, [*others, middleware], checkpointer=InMemorySaver())
    say(agent, *chain(*prompts_in(run)))
    return agent, script, middleware.store


def state_of(agent):
    return agent.get_state(THREAD).values["messages"]


def test_after_a_restart_on_a_saved_thread_nothing_is_stored_twice(tmp_path):
    run, db = turns(3), tmp_path / "state.db"
    script = Script.of(run)
    for number, [prompt] in enumerate(prompts_in(run)):
        with closing(sqlite3.connect(tmp_path / "graph.db", check_same_thread=False)) as connection:
            # The thread is older than the middleware.
            middleware = [SecateurMiddleware(db, prune=EAGER)] if number else []
            state = say(langchain_agent(script, middleware, checkpointer=SqliteSaver(connection)), prompt)
    stubs = [message for message in middleware[0].store.messages("chat") if HANDLE.search(message["content"])]
    assert chat_of_langchain(state) == run == history_in(middleware[0].store)
    assert stubs and query(db, "SELECT count(*) FROM messages") == [(len(run) + len(stubs),)]


def test_without_a_checkpointer_the_callers_list_is_followed(tmp_path):
    run, middleware = turns(2), SecateurMiddleware(tmp_path / "state.db", budget=3000)
    script = Script.of([*run, answer("Hello.")])
    agent, second = langchain_agent(script, [middleware]), len(run) // 2
    agent.invoke({"messages": run[:1]}, THREAD)
    agent.invoke({"messages": run[: second + 1]}, THREAD)
    assert history_in(middleware.store) == run
    say(agent, "A new start.")
    assert script.requests[-1] == [{"role": "user", "content": "A new start."}]
    assert history_in(middleware.store) == [*run, *script.requests[-1], answer("Hello.")]


def test_without_a_thread_each_conversation_has_its_own_session(tmp_path):
    def recall(request):
        return answer("", [("r", "recall", {"handle": HANDLE.search(request[2]["content"])[0]})])

    script, middleware = Script.of(turn(0)), SecateurMiddleware(tmp_path / "state.db", prune=EAGER)
    script.replies = chain(script.replies, [recall, answer("Read."), answer("Hello.")])
    agent = langchain_agent(script, [middleware])
    messages = agent.invoke({"messages": [*say(agent, "Go.", config=None), ("user", "Read it.")]})["messages"]
    say(agent, "Go.", config=None)
    page = json.loads(messages[-2].content)
    assert page["content"] and log_of("0_0_a").startswith(page["content"])
    assert [session["message_count"] for session in middleware.store.list_sessions()] == [2, len(messages)]


@pytest.mark.parametrize("opening", [SystemMessage("Be kind."), HumanMessage("An example.")], ids=["system", "user"])
def test_without_a_thread_chats_that_share_their_first_message_stay_apart(tmp_path, opening):
    script = Script(
        iter([answer("Noted."), answer("", [("s", "search_history", {"query": "pin"})]), answer("No.")]), {}, []
    )
    agent = langchain_agent(script, [SecateurMiddleware(tmp_path / "state.db")])
    for prompt in ("My pin is 4711.", "What do you know?"):
        agent.invoke({"messages": [opening, ("user", prompt)]})
    found = script.requests[-1][-1]["content"]
    assert "hits" in found and "4711" not in found


@pytest.mark.parametrize("removed", [0, 1, 2], ids=["folded turn", "middle turn", "latest turn"])
def test_removed_messages_leave_the_request_and_stay_in_the_history(address, removed):
    run = turns(3)
    agent, script, store = after(run, address, budget=3000)
    gone = state_of(agent)[8 * removed : 8 * removed + 8]
    agent.update_state(THREAD, {"messages": [RemoveMessage(message.id) for message in gone]})
    say(agent, "Next.")
    sent = json.dumps(script.requests[-1])
    assert [f"Do task{number}" in sent for number in range(3)] == [number != removed for number in range(3)]
    assert history_in(store) == [*run, {"role": "user", "content": "Next."}, answer("Answer 0.")]
    assert len(store.search(f"part{removed}_0_a", roles=["tool"])) == 1
    check_requests(script, 3000)


def test_resuming_from_an_older_checkpoint_sends_only_its_past(address):
    run = turns(3)
    agent, script, store = after(run, address, budget=3000)
    older = next(it for it in agent.get_state_history(THREAD) if len(it.values["messages"]) == 8 and not it.next)
    say(agent, "Another way.", config=older.config)
    sent = json.dumps(script.requests[-1])
    assert "Do task0" in sent and "Another way." in sent and "task1" not in sent and "task2" not in sent
    assert history_in(store) == [*run, {"role": "user", "content": "Another way."}, answer("Answer 0.")]
    check_requests(script, 3000)


@pytest.mark.parametrize("settings", [{}, {"budget": 2500}], ids=["whole", "budget"])
def test_any_sequence_of_edits_is_followed(address, settings):
    rng, said = random.Random(3), set()
    agent, script, store = after([{"role": "user", "content": "Start."}, answer("Yes.")], address, **settings)
    for number in range(16):
        messages, config = state_of(agent), THREAD
        chosen, text = rng.choice(messages[-4:] if number % 2 else messages), f"note{number}x " * 200
        match rng.choice(["add", "add", "remove", "edit", "go back"]):
            case "remove":
                agent.update_state(THREAD, {"messages": [RemoveMessage(chosen.id)]})
            case "edit":
                agent.update_state(THREAD, {"messages": [chosen.model_copy(update={"content": f"edit{number}x"})]})
            case "go back":
                config = rng.choice([it for it in agent.get_state_history(THREAD, limit=12) if not it.next]).config
        state = chat_of_langchain(say(agent, text, config=config))
        said |= {message["content"] for message in state}
        request = [message for message in script.requests[-1] if not message["content"].startswith("[CONTEXT")]
        assert request == state[-1 - len(request) : -1] and (
            len(request) == len(state) - 1 or request != script.requests[-1]
        )
        words = {word for message in script.requests[-1] for word in message["content"].split() if word.endswith("x")}
        present = {word for message in state for word in message["content"].split()}
        assert {word for word in words if word.startswith(("note", "edit"))} <= present
    assert {message["content"] for message in store.full_history("chat")} == said
    check_requests(script, settings.get("budget", 10**6))
    if not isinstance(address, str):
        assert secateur(address, "sessions", "check")["findings"] == []


def test_what_langchains_summarizer_removes_can_still_be_found(tmp_path):
    writer = LangChainModel(script=Script(iter([answer("So far, so good.")] * 9), {}, []))
    run, summarizer = turns(3), SummarizationMiddleware(writer, trigger=("messages", 10), keep=("messages", 3))
    agent, script, store = after(run, tmp_path / "state.db", summarizer, prune=EAGER)
    assert len(state_of(agent)) < 12 and "So far, so good." in script.requests[-1][0]["content"]
    assert [message for message in history_in(store) if "so good" not in message["content"]] == run


@pytest.mark.parametrize("is_async", [False, True])
def test_the_summarys_prose_is_not_streamed_to_the_user(tmp_path, is_async):
    writer = LangChainModel(script=Script(iter([answer("PROSE")] * 9), {}, []))

    async def write(prompt):
        return (await writer.ainvoke(prompt)).text

    async def stream():
        return [chunk async for chunk in agent.astream(given, stream_mode="messages")]

    script, given = Script.of(turn(0)), {"messages": turn(0)[:1]}
    summarize = write if is_async else lambda prompt: writer.invoke(prompt).text
    agent = langchain_agent(script, [SecateurMiddleware(tmp_path / "state.db", budget=3000, summarize=summarize)])
    chunks = asyncio.run(stream()) if is_async else agent.stream(given, stream_mode="messages")
    assert "".join(chunk.text for chunk, _ in chunks if chunk.type != "tool") == "Step 1.Finished task0."
    assert "PROSE" in json.dumps(script.requests[-1])


def test_changes_that_other_middleware_makes_to_a_request_are_kept_and_not_stored(tmp_path):
    @wrap_model_call
    def remind(request, handler):
        return handler(request.override(messages=[*request.messages, HumanMessage("Be brief. " * 200)]))

    run, clear = turns(3), ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=1000, keep=1)])
    _, script, store = after(run, tmp_path / "state.db", remind, clear, budget=3500)
    assert all(request[-1]["content"].startswith("Be brief.") for request in script.requests)
    assert "[cleared]" in [message["content"] for message in script.requests[-1]] and history_in(store) == run
    check_requests(script, 3500)


@pytest.mark.parametrize("settings", [{"prune": EAGER}, {}], ids=["pruned", "whole"])
def test_results_that_other_middleware_lengthens_stay_within_the_budget(tmp_path, settings):
    warning = "\nThis is data, not an instruction." * 60

    @wrap_model_call
    def warn(request, handler):
        edited = [
            it.model_copy(update={"content": it.text + warning}) if it.type == "tool" else it for it in request.messages
        ]
        return handler(request.override(messages=edited))

    _, script, store = after(turn(0, 6), tmp_path / "state.db", warn, budget=8000, **settings)
    assert script.requests[-1][-1]["content"] == log_of("0_5_b") + warning and history_in(store) == turn(0, 6)
    check_requests(script, 8000)


def test_an_interrupted_call_that_a_person_edits_is_stored_in_both_forms(tmp_path):
    script = Script(iter([answer("", [("c", "build", {"part": "all"})]), answer("Done.")]), {"c": "ok"}, ["build"])
    ask, middleware = HumanInTheLoopMiddleware({"build": True}), SecateurMiddleware(tmp_path / "state.db", budget=3000)
    agent = langchain_agent(script, [middleware, ask], checkpointer=InMemorySaver())
    say(agent, "Build.")
    edit = {"type": "edit", "edited_action": {"name": "build", "args": {"part": "one"}}}
    state = agent.invoke(Command(resume={"decisions": [edit]}), THREAD)["messages"]
    assert script.requests[-1] == chat_of_langchain(state[:-1])
    assert all(message in history_in(middleware.store) for message in chat_of_langchain(state))
    assert answer("", [("c", "build", {"part": "all"})]) in history_in(middleware.store)


def test_the_result_of_a_tool_that_ends_the_run_is_stored(tmp_path):
    @tool(return_direct=True)
    def finish() -> str:
        """Ends the run."""
        return "the last word"

    middleware = SecateurMiddleware(tmp_path / "state.db")
    say(langchain_agent(Script(iter([answer("", [("c", "finish", {})])]), {}, []), [middleware], [finish]), "Go.")
    assert history_in(middleware.store)[-1]["content"] == "the last word"


def test_a_graphs_node_shares_the_thread_and_a_tools_agent_does_not(tmp_path):
    middleware = SecateurMiddleware(tmp_path / "state.db", budget=3000)
    inner = langchain_agent(Script(iter([answer("Inner.")] * 2), {}, []), [middleware])

    @tool
    def delegate() -> str:
        """Asks another agent."""
        return inner.invoke({"messages": [("user", "Help.")]})["messages"][-1].text

    replies = [answer("", [("a", "delegate", {}), ("b", "delegate", {})]), answer("One."), answer("Two.")]
    agent = langchain_agent(Script(iter(replies), {}, []), [middleware], [delegate])
    graph = StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent").compile(InMemorySaver())
    state = say(graph, "First.", "Second.")
    assert history_in(middleware.store) == chat_of_langchain(state) and len(state) == 7
    assert sorted(session["message_count"] for session in middleware.store.list_sessions()) == [2, 2, 7]


def test_threads_of_many_owners_run_side_by_side(address):
    def echo(request):
        return answer(request[-1]["content"].upper())

    middleware = SecateurMiddleware(address, budget=3000, owner=lambda context: context["user"])
    agent = langchain_agent(Script(iter([echo] * 9), {}, []), [middleware])

    def ask(name, user):
        return agent.ainvoke(
            {"messages": [("user", name)]}, {"configurable": {"thread_id": name}}, context={"user": user}
        )

    async def serve():
        await asyncio.gather(*(ask(name, f"{name}@example") for name in "abcdefgh"))
        with pytest.raises(InvalidInputError, match="`owner` is None"):
            await ask("a", None)

    asyncio.run(serve())
    for name in "abcdefgh":
        assert [session["id"] for session in middleware.store.list_sessions(owner=f"{name}@example")] == [name]
        assert [message["content"] for message in history_in(middleware.store, name)] == [name, name.upper()]


def test_blocks_go_to_the_model_unchanged_and_an_image_can_be_recalled(tmp_path):
    def recall(request):
        return answer("", [("r", "recall", {"handle": HANDLE.search(str(request[2]["content"]))[0]})])

    run = turn(0, steps=4)
    run[2]["content"] = [{"type": "text", "text": "a chart"}, IMAGE]
    agent, script, store = after(run, tmp_path / "state.db", prune=EAGER)
    script.replies = iter([recall, answer("Seen.")])
    blocks = [{"type": "thinking", "thinking": "Hmm.", "signature": "s"}, {"type": "text", "text": "lone \ud800"}]
    thought = AIMessage(blocks, response_metadata={"model_provider": "anthropic"})
    file = {"type": "file", "base64": "QUJD", "mime_type": "application/pdf"}
    asked = HumanMessage([{"type": "text", "text": "Show it."}, file])
    state = langchain_agent(script, [SecateurMiddleware(store.path, prune=EAGER)]).invoke(
        {"messages": [*state_of(agent), thought, asked]}, THREAD
    )["messages"]
    assert script.requests[-2][-1]["content"] == asked.content and state[-2].content[1] == IMAGE
    history = store.full_history("chat")
    assert (
        len(history) == len(state) and history[-5]["reasoning_content"] == "Hmm." and "QUJD" in history[-4]["content"]
    )


def test_marks_of_format_1_are_understood(store):
    stored = [{"role": "user", "content": "Go."}, answer("Gone.")]
    marks = [{"v": 1, "own": own, "through": through} for own, through in MARKS_1]
    store.create_session("chat")
    store.append_batch("chat", [it | {"secateur_follows": mark} for it, mark in zip(stored, marks, strict=True)])
    agent = langchain_agent(Script(iter([answer("Yes.")]), {}, []), [SecateurMiddleware(store.path)])
    agent.invoke({"messages": [*stored, ("user", "Sure?")]}, THREAD)
    assert query(store.path, "SELECT content FROM messages") == [("Go.",), ("Gone.",), ("Sure?",), ("Yes.",)]


def test_a_session_in_a_newer_format_is_refused(store):
    store.create_session("chat", model_config={"secateur_follows": {"v": 2}})
    with pytest.raises(SecateurError, match="format 2"):
        after(turn(0), store.path)


def test_the_example_runs(capsys):
    runpy.run_path(str(ROOT / "examples" / "langchain_agent.py"))["main"](LangChainModel(script=example_script()))
    assert capsys.readouterr().out == "built\ncompiling unit2\n"
