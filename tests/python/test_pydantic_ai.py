"""`SecateurCapability` with what only Pydantic AI has."""

import asyncio
import json
import runpy
from itertools import chain

import pytest
from adapter_support import EAGER, HANDLE, check_requests, example_script, history_in, log_of, turn
from pydantic_ai import Agent, BinaryContent, ModelRetry, ToolReturn
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.messages import CompactionPart, ModelRequest, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from scripted_agents import Script, answer, chat_of_pydantic, prompts_in, pydantic_agent, pydantic_model, pydantic_turn
from support import ROOT

from secateur.pydantic_ai import SecateurCapability

IMAGE = BinaryContent(b"\x89PNG", media_type="image/png")


def talk(agent, run, history=(), **options):
    for prompts in prompts_in(run):
        history = asyncio.run(pydantic_turn(agent, list(history), prompts, **options))
    return history


def test_the_runs_history_stays_whole_and_names_its_session(tmp_path):
    run, capability = (
        [{"role": "system", "content": "Be exact."}, *turn(0), *turn(1)],
        SecateurCapability(tmp_path / "state.db", budget=3000),
    )
    script = Script.of(run[1:])
    history = talk(pydantic_agent(script, [capability], system_prompt="Be exact."), run)
    assert chat_of_pydantic(history) == run == history_in(capability.store, history[-1].conversation_id)
    assert all(request[0] == run[0] for request in script.requests)
    check_requests(script, 3000)


def test_going_on_from_an_earlier_history_sends_only_that(address):
    first, later, other = turn(0), turn(1) + turn(2), turn("x", 1)
    script, capability = Script.of(first + later + other), SecateurCapability(address, budget=3000)
    agent = pydantic_agent(script, [capability])
    earlier = talk(agent, first, conversation_id="chat")
    talk(agent, later, earlier)
    talk(agent, other, earlier)
    sent = json.dumps(script.requests[-1])
    assert "Do task0" in sent and "Do taskx" in sent and "task1" not in sent and "task2" not in sent
    assert history_in(capability.store) == first + later + other
    check_requests(script, 3000)


def test_what_a_history_processor_drops_is_still_stored(tmp_path):
    def latest_turn(messages):
        return [message for message in messages if message.run_id == messages[-1].run_id]

    run, capability = (
        [*chain(*(turn(number, 1) for number in range(3)))],
        SecateurCapability(tmp_path / "state.db", prune=EAGER),
    )
    script = Script.of(run)
    talk(pydantic_agent(script, [capability, ProcessHistory(latest_turn)]), run, conversation_id="chat")
    assert script.requests[-1] == run[-5:-1] and history_in(capability.store) == run


def test_run_stream_stores_a_structured_output_with_its_retry(tmp_path):
    replies = [answer("", [(id, "final_result", {"response": value})]) for id, value in [("a", 1), ("b", 2), ("c", 3)]]
    capability = SecateurCapability(tmp_path / "state.db", budget=3000, owner=lambda deps: deps)
    agent = Agent(pydantic_model(Script(iter(replies), {}, [])), output_type=int, capabilities=[capability])

    @agent.output_validator
    def not_one(value: int) -> int:
        if value == 1:
            raise ModelRetry("Anything but one.")
        return value

    async def both():
        first = await agent.run("A number.", deps="ann", conversation_id="chat")
        async with agent.run_stream("Another.", deps="ann", message_history=first.all_messages()) as stream:
            assert await stream.get_output() == 3
        return stream.all_messages()

    history = chat_of_pydantic(asyncio.run(both()))
    # `run_stream` shows no hook its acknowledgement of the output, so that is stored by the next run.
    assert history_in(capability.store) == history[:-1] and "Anything but one." in history[2]["content"]
    assert capability.store.session_info("chat")["owner"] == "ann"


def test_a_summary_that_another_capability_wrote_is_stored(tmp_path):
    run, capability = turn(0, 1), SecateurCapability(tmp_path / "state.db", budget=3000)
    history = [ModelRequest([CompactionPart("We chose zebra.")])]
    talk(pydantic_agent(Script.of(run), [capability]), run, history, conversation_id="chat")
    assert history_in(capability.store) == [{"role": "user", "content": "We chose zebra."}, *run]


def test_a_failed_run_keeps_what_it_said(tmp_path):
    run, capability = turn(0, 2), SecateurCapability(tmp_path / "state.db")
    script = Script.of(run)
    del script.results["0_1_b"]
    with pytest.raises(KeyError):
        talk(pydantic_agent(script, [capability]), run, conversation_id="chat")
    assert history_in(capability.store) == run[:6]


def test_results_that_are_data_or_images_become_stubs_and_can_be_recalled(tmp_path):
    def recall(request):
        handles = [HANDLE.search(str(message["content"]))[0] for message in request[2:4]]
        return answer("", [(handle, "recall", {"handle": handle}) for handle in handles])

    run, capability = turn(0, 4), SecateurCapability(tmp_path / "state.db", prune=EAGER)
    script = Script.of(run)
    script.results |= {"0_0_a": {"log": log_of("data")}, "0_0_b": ["a chart", IMAGE]}
    script.replies = chain(script.replies, [recall, answer("Seen.")])
    talk(pydantic_agent(script, [capability]), [*run, {"role": "user", "content": "Show them."}])
    data, (_, image) = (message["content"] for message in script.requests[-1][-2:])
    assert json.loads(data)["content"].startswith('{"log":"partdata') and image.data == IMAGE.data


def test_a_tools_extra_content_does_not_take_the_place_of_the_users_request(tmp_path):
    prompt, requests = "Keep " + "every hedge " * 200, []

    def model(messages, _):
        requests.append([getattr(part, "content", None) for message in messages for part in message.parts])
        return ModelResponse([ToolCallPart("look", {}, f"c{len(requests)}") if len(requests) < 9 else TextPart("ok")])

    agent = Agent(FunctionModel(model), capabilities=[SecateurCapability(tmp_path / "state.db", budget=4000)])

    @agent.tool_plain
    def look():
        return ToolReturn(f"page {len(requests)} " + "rose " * 800, content="Here is the page.")

    agent.run_sync(prompt, conversation_id="chat")
    assert all(prompt in request for request in requests) and "[CONTEXT SUMMARY]" in str(requests[-1])


def test_the_example_runs(capsys):
    asyncio.run(
        runpy.run_path(str(ROOT / "examples" / "pydantic_ai_agent.py"))["main"](pydantic_model(example_script()))
    )
    assert capsys.readouterr().out == "built\ncompiling unit2\n"
