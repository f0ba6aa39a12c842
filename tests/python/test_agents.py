"""Our session under the real OpenAI Agents runner, with `SQLiteSession` as the judge."""

import asyncio
import json
import random
import re
import runpy

import httpx2
import pytest
from agents import (
    Agent,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
    SessionSettings,
    SQLiteSession,
    function_tool,
    set_trace_processors,
    set_tracing_disabled,
)
from openai import AsyncOpenAI
from package_support import conversation
from support import ROOT, query

from secateur import InvalidInputError, Policy, SecateurError
from secateur.agents import SecateurSession

set_tracing_disabled(True)
set_trace_processors([])

EAGER = Policy(prune_tokens=5000, min_result_chars=3000, protect_first_n=1, protect_last_n=4)
HANDLE = re.compile(r"recall:[0-9a-f]{16}")
IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "low"}


def log_of(part):
    return f'part{part} "größe" 数据\tbuilt\n' * 500


@function_tool
def build(part: int) -> str:
    """Builds one part."""
    return log_of(part)


def call(id, name, **arguments):
    return {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": json.dumps(arguments)}


def say(text):
    content = [{"type": "output_text", "text": text, "annotations": [], "logprobs": []}]
    return {"type": "message", "id": f"msg_{text}", "role": "assistant", "status": "completed", "content": content}


def output(id, body):
    return {"call_id": id, "output": body, "type": "function_call_output"}


class ScriptedModel:
    """The real Responses client on a transport that never leaves the process."""

    def __init__(self, script):
        self.bodies, self.replies = [], script(self)
        client = httpx2.AsyncClient(transport=httpx2.MockTransport(self.answer))
        self.model = OpenAIResponsesModel("scripted", AsyncOpenAI(api_key="none", http_client=client, max_retries=0))

    def answer(self, request):
        self.bodies.append(request.content)
        return httpx2.Response(200, json={"id": "resp", "object": "response", "output": next(self.replies)})

    def outputs(self, request=-1):
        return [item["output"] for item in json.loads(self.bodies[request])["input"] if "output" in item]

    def run(self, session, prompts, tools=(), **config):
        async def talk():
            agent = Agent(name="builder", model=self.model, tools=[build, *tools])
            options = {"session": session, "max_turns": 50, "run_config": RunConfig(tracing_disabled=True, **config)}
            return [(await Runner.run(agent, prompt, **options)).final_output for prompt in prompts]

        return asyncio.run(talk())


def items_of(session, limit=None):
    return asyncio.run(session.get_items(limit))


@pytest.mark.parametrize("settings", [None, SessionSettings(limit=5)])
def test_the_requests_equal_those_made_with_sqlite_session(tmp_path, settings):
    def script(_):
        for turn in range(4):
            thought = {"type": "reasoning", "id": f"rs_{turn}", "summary": [], "encrypted_content": "opaque"}
            yield [thought, call(f"a{turn}", "build", part=turn), call(f"b{turn}", "build", part=-turn)]
            yield [say(f"built{turn}")]

    prompts = ["go", [{"role": "user", "content": [{"type": "input_text", "text": "see"}, IMAGE]}], "ok", "ok"]
    ours, theirs = ScriptedModel(script), ScriptedModel(script)
    for model, kind in [(ours, SecateurSession), (theirs, SQLiteSession)]:
        # A new session object halfway, as after a restart.
        for half in (prompts[:2], prompts[2:]):
            session = kind("chat", tmp_path / f"{kind.__name__}.db", session_settings=settings)
            answers = model.run(session, half)
            session.close()
        assert answers == ["built2", "built3"]
    assert len(ours.bodies) == 8 and ours.bodies == theirs.bodies


def test_the_model_gets_stubs_and_recalls_an_output_in_pages(tmp_path):
    pages = []

    def script(model):
        for part in range(6):
            yield [call(f"c{part}", "build", part=part)]
        yield [say("built")]
        handle, offset = HANDLE.search(model.outputs()[0])[0], 0
        while offset is not None:
            yield [call(f"r{offset}", "recall", handle=handle, offset=offset)]
            pages.append(model.outputs()[-1])
            offset = json.loads(pages[-1])["next_offset"]
        yield [say("recalled")]

    model, session = ScriptedModel(script), SecateurSession("chat", tmp_path / "state.db", prune=EAGER)
    assert model.run(session, ["build", "what did part 0 say?"], [session.recall_tool()]) == ["built", "recalled"]
    assert model.outputs(7)[0].startswith("[build] ") and model.outputs(7)[-1] == log_of(5)
    assert len(pages) > 3 and max(map(len, pages)) <= 3000
    assert "".join(json.loads(page)["content"] for page in pages) == log_of(0)
    items = items_of(session)
    stubs = [item for item in items if HANDLE.search(item.get("output", ""))]
    assert query(session.store.path, "SELECT count(*) FROM messages") == [(len(items) + len(stubs),)]
    assert session.store.search("part0 größe")


def test_with_the_input_filter_stubs_go_out_within_the_run(tmp_path):
    def script(_):
        yield from ([call(f"c{part}", "build", part=part)] for part in range(8))
        yield [say("built")]

    model, session = ScriptedModel(script), SecateurSession("chat", prune=EAGER)
    model.run(session, ["build"], call_model_input_filter=session.input_filter)
    assert model.outputs() == [item["output"] for item in items_of(session) if "output" in item]
    assert session.store.recall("chat", HANDLE.search(model.outputs()[0])[0]) == log_of(0)
    assert model.outputs()[-1] == log_of(7)


def test_the_example_runs(capsys):
    def script(model):
        yield from ([call(f"c{part}", "build", part=part)] for part in range(8))
        yield [say("built")]
        yield [call("s", "search_history", query="compiling unit2")]
        yield [call("r", "recall", handle=json.loads(model.outputs()[-1])["hits"][0]["handle"])]
        yield [say(json.loads(model.outputs()[-1])["content"].splitlines()[0])]

    asyncio.run(runpy.run_path(str(ROOT / "examples" / "openai_agents.py"))["main"](ScriptedModel(script).model))
    assert capsys.readouterr().out == "built\ncompiling unit2\n"


ODD_ITEMS = [
    {"content": "plain", "role": "user"},
    {"role": "user", "content": "the other key order"},
    {"content": "", "role": "assistant"},
    {"content": None, "role": "user"},
    {"content": "a role of its own", "role": "tool"},
    {"content": [{"type": "input_text", "text": "a"}, IMAGE], "role": "user"},
    {"content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}], "role": "user"},
    {"content": "lone \ud800 and nul \0", "role": "user"},
    {"content": "\0json:[1]", "role": "user"},
    {"content": [{"text": "\udfff", "n": 10**30}, {"p": float("-inf")}], "role": "developer"},
    {"role": "user", "content": "x", "_row_id": 3, "timestamp": "soon", "openai_agents_item": 1},
    say("hello") | {"content": [{"type": "refusal", "refusal": "no"}]},
    say("hello"),
    call("c", "build", part="\ud800"),
    call("c", "build") | {"arguments": "raw \ud800", "name": None},
    output("c", ""),
    output("c", []),
    output("c", [{"type": "input_text", "text": "t"}, IMAGE]),
    output("c", "[not ours] recall:0123456789abcdef"),
    {"type": "computer_call", "call_id": "k", "action": {"type": "click", "x": 1.0}},
    {"type": "computer_call_output", "call_id": "k", "output": {"type": "computer_screenshot", "image_url": "u"}},
    {"type": "web_search_call", "id": "ws", "status": "completed"},
    {"id": "reference"},
    {},
]


def test_items_of_any_shape_come_back_exactly():
    session = SecateurSession("chat")
    asyncio.run(session.add_items(ODD_ITEMS))
    assert [json.dumps(item) for item in items_of(session)] == [json.dumps(item) for item in ODD_ITEMS]


def test_any_sequence_of_operations_gives_what_sqlite_session_gives(tmp_path):
    async def compare(rng):
        sessions = [SecateurSession("chat", tmp_path / "a.db"), SQLiteSession("chat", tmp_path / "b.db")]
        for _ in range(150):
            choices = [
                ("add_items", [rng.sample(ODD_ITEMS, rng.randrange(4))]),
                ("get_items", [rng.choice([None, 0, 1, 3, 1000, -1])]),
                ("pop_item", []),
                ("clear_session", []),
            ]
            [(method, arguments)] = rng.choices(choices, [5, 5, 4, 1])
            ours, theirs = [json.dumps(await getattr(session, method)(*arguments)) for session in sessions]
            assert ours == theirs, (method, arguments)
        for session in sessions:
            session.close()

    asyncio.run(compare(random.Random(6)))


def test_a_pruned_image_leaves_a_part_that_the_api_takes():
    session = SecateurSession("chat", prune=EAGER)
    items = [{"content": "go", "role": "user"}, call("i", "look"), output("i", [IMAGE])]
    items += [item for n in range(5) for item in (call(f"c{n}", "build"), output(f"c{n}", log_of(n)))]
    asyncio.run(session.add_items(items))
    [part] = items_of(session)[2]["output"]
    assert part["type"] == "input_text"
    assert json.loads(session.store.recall("chat", HANDLE.search(part["text"])[0])) == [IMAGE]


def test_clearing_deletes_the_originals_too_and_spares_other_sessions(tmp_path):
    one, other = (SecateurSession(id, tmp_path / "state.db", prune=EAGER) for id in ("one", "other"))
    assert one.store is other.store
    for session in (one, other):
        asyncio.run(session.add_items([i for n in range(6) for i in (call(f"{n}", "f"), output(f"{n}", log_of(n)))]))
    asyncio.run(one.clear_session())
    one.close()
    assert query(other.store.path, "SELECT DISTINCT session_id, active FROM messages ORDER BY 2") == [
        ("other", 0),
        ("other", 1),
    ]
    with pytest.raises(SecateurError, match="closed"):
        items_of(one)


def test_a_session_that_another_writer_made_reads_as_items(store):
    user, turn, result = conversation(1)
    store.append_batch("s", [{"role": "session_meta"}, user, turn | {"content": "On it."}, result])
    session = SecateurSession("s", store.path)
    made = {"type": "function_call", "call_id": "call_0"} | turn["tool_calls"][0]["function"]
    expected = [user, {"role": "assistant", "content": "On it."}, made, output("call_0", result["content"])]
    assert items_of(session) == expected
    assert [asyncio.run(session.pop_item()) for _ in range(5)] == [*reversed(expected), None]


def test_a_wrong_policy_is_refused_at_once_and_a_temporary_store_goes_with_its_session():
    with pytest.raises(InvalidInputError, match="cheap"):
        SecateurSession("chat", prune={"strategy": "cheap"})
    session = SecateurSession("chat")
    path = session.store.path
    assert path.exists()
    session.close()
    assert not path.parent.exists()


def test_a_cancelled_write_has_ended_when_the_cancellation_arrives():
    async def cancel():
        session = SecateurSession("chat")
        write = asyncio.create_task(session.add_items([output("c", "x" * 3_000_000)]))
        await asyncio.sleep(0)
        write.cancel()
        with pytest.raises(asyncio.CancelledError):
            await write
        return query(session.store.path, "SELECT count(*) FROM messages")

    assert asyncio.run(cancel()) == [(1,)]
