"""Real agents of three frameworks, whose model and tools follow a script. The benchmarks and the tests share them.

A model is a function from a request to an answer, both as OpenAI chat messages. The conversions here share no code
with the adapters.
"""

import gzip
import json
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

import agents
import pydantic_ai
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core import messages as lc
from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import StructuredTool
from openai.types import responses
from pydantic_ai import messages as pai
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

Message = dict[str, Any]

agents.set_tracing_disabled(True)
agents.set_trace_processors([])


def answer(text: str | None, calls: Iterable[tuple[str, str, Any]] = ()) -> Message:
    """Each call is its id, the tool's name and the arguments."""
    listed = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(given, ensure_ascii=False)}}
        for id, name, given in calls
    ]
    return {"role": "assistant", "content": text or "", **({"tool_calls": listed} if listed else {})}


def calls_in(message: Message) -> list[tuple[str, str, Any]]:
    functions = [(call["id"], call["function"]) for call in message.get("tool_calls") or ()]
    return [(id, function["name"], json.loads(function["arguments"])) for id, function in functions]


def result(call_id: str, content: Any) -> Message:
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def plain(message: Message) -> Message:
    """With only the keys that every framework keeps, and with arguments spelled in one way."""
    if message["role"] == "assistant":
        return answer(message["content"], calls_in(message))
    return {key: message[key] for key in ("role", "tool_call_id", "content") if key in message}


def read_recording(path: Path, steps: int) -> list[Message]:
    """One system message, then the first `steps` answers. Where the user interrupted, a short answer is added."""
    recorded = [plain(json.loads(line)) for line in gzip.decompress(path.read_bytes()).splitlines()]
    run = [{"role": "system", "content": "\n\n".join(it["content"] for it in recorded if it["role"] == "system")}]
    for message in (it for it in recorded if it["role"] != "system"):
        if not steps and message["role"] != "tool":
            break
        if message["role"] == "user" and run[-1]["role"] == "tool":
            run.append(answer("Stopped."))
        run.append(message)
        steps -= message["role"] == "assistant"
    return [*run, answer("Stopped.")] if run[-1]["role"] == "tool" else run


@dataclass
class Script:
    """What the model and the tools answer. A reply is a message, or a function that gets the request."""

    replies: Iterator[Message | Callable[[list[Message]], Message]]
    results: dict[str, Any]
    """By call id."""
    tools: Sequence[str]
    instructions: str | None = None
    requests: list[list[Message]] = field(default_factory=list)

    @classmethod
    def of(cls, run: list[Message]) -> "Script":
        results = {message["tool_call_id"]: message["content"] for message in run if message["role"] == "tool"}
        tools = sorted({name for message in run for _, name, _ in calls_in(message)})
        instructions = run[0]["content"] if run[0]["role"] == "system" else None
        return cls(iter([message for message in run if message["role"] == "assistant"]), results, tools, instructions)

    def reply(self, request: list[Message]) -> Message:
        self.requests.append(request)
        reply = next(self.replies)
        return reply(request) if callable(reply) else reply


def prompts_in(run: list[Message]) -> list[list[str]]:
    """What the user says at the start of each turn."""
    groups = groupby(run, lambda message: message["role"])
    return [[message["content"] for message in group] for role, group in groups if role == "user"]


def _any_object() -> dict[str, Any]:
    return {"type": "object", "properties": {}, "additionalProperties": True}


def chat_of_langchain(messages: Iterable[lc.BaseMessage]) -> list[Message]:
    def convert(message: lc.BaseMessage) -> Message:
        if isinstance(message, lc.AIMessage):
            return answer(message.text, [(str(call["id"]), call["name"], call["args"]) for call in message.tool_calls])
        if isinstance(message, lc.ToolMessage):
            return result(message.tool_call_id, message.content)
        return {"role": "system" if message.type == "system" else "user", "content": message.content}

    return [convert(message) for message in messages]


class LangChainModel(BaseChatModel):
    script: Any

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **_: Any) -> Any:
        return self

    def _generate(self, messages: list[lc.BaseMessage], *_: Any, **__: Any) -> ChatResult:
        reply = self.script.reply(chat_of_langchain(messages))
        calls = [{"id": id, "name": name, "args": given} for id, name, given in calls_in(reply)]
        return ChatResult(generations=[ChatGeneration(message=lc.AIMessage(reply["content"], tool_calls=calls))])

    def _stream(self, messages: list[lc.BaseMessage], *_: Any, **__: Any) -> Iterator[ChatGenerationChunk]:
        reply = self.script.reply(chat_of_langchain(messages))
        for text in (reply["content"][:5], reply["content"][5:]):
            yield ChatGenerationChunk(message=lc.AIMessageChunk(content=text))
        for index, (id, name, given) in enumerate(calls_in(reply)):
            call = lc.ToolCallChunk(id=id, name=name, args=json.dumps(given), index=index)
            yield ChatGenerationChunk(message=lc.AIMessageChunk(content="", tool_call_chunks=[call]))


def langchain_agent(script: Script, middleware: Sequence[Any], tools: Sequence[Any] = (), **options: Any) -> Any:
    def run_tool(runtime: ToolRuntime[Any, Any], **_: Any) -> Any:
        return script.results[str(runtime.tool_call_id)]

    own = [StructuredTool(name=it, description=it, args_schema=_any_object(), func=run_tool) for it in script.tools]
    model = LangChainModel(script=script)
    return create_agent(model, [*own, *tools], system_prompt=script.instructions, middleware=middleware, **options)


def chat_of_items(items: Iterable[Any]) -> list[Message]:
    messages: list[Message] = []
    for item in items:
        kind, content = item.get("type", "message"), item.get("content")
        if kind == "function_call":
            if not messages or messages[-1]["role"] != "assistant":
                messages.append(answer(""))
            call = answer("", [(item["call_id"], item["name"], json.loads(item["arguments"]))])["tool_calls"]
            messages[-1]["tool_calls"] = messages[-1].get("tool_calls", []) + call
        elif kind == "function_call_output":
            messages.append(result(item["call_id"], item["output"]))
        elif kind == "message":
            text = content if isinstance(content, str) else "".join(part["text"] for part in content)
            messages.append({"role": item["role"], "content": text})
    return messages


class AgentsModel(agents.Model):
    def __init__(self, script: Script) -> None:
        self.script = script

    def _output(self, instructions: str | None, items: Any) -> list[Any]:
        system = [{"role": "system", "content": instructions}] if instructions else []
        reply = self.script.reply(system + chat_of_items(items))
        text = responses.ResponseOutputText(type="output_text", text=reply["content"], annotations=[])
        id = f"msg_{len(self.script.requests)}"
        said = responses.ResponseOutputMessage(
            type="message", id=id, role="assistant", status="completed", content=[text]
        )
        calls = [
            responses.ResponseFunctionToolCall(type="function_call", call_id=call["id"], **call["function"])
            for call in reply.get("tool_calls", ())
        ]
        return [said, *calls] if reply["content"] else calls

    async def get_response(
        self, system_instructions: str | None, input: Any, *_: Any, **__: Any
    ) -> agents.ModelResponse:
        return agents.ModelResponse(self._output(system_instructions, input), agents.Usage(), "resp")

    async def stream_response(
        self, system_instructions: str | None, input: Any, *_: Any, **__: Any
    ) -> AsyncIterator[Any]:
        response = responses.Response.model_construct(id="resp", output=self._output(system_instructions, input))
        yield responses.ResponseCompletedEvent(type="response.completed", response=response, sequence_number=0)


def openai_agent(script: Script, tools: Sequence[Any] = ()) -> agents.Agent[Any]:
    async def run_tool(run: Any, _arguments: str) -> Any:
        return script.results[run.tool_call_id]

    own = [agents.FunctionTool(name, name, _any_object(), run_tool, strict_json_schema=False) for name in script.tools]
    return agents.Agent("scripted", instructions=script.instructions, model=AgentsModel(script), tools=[*own, *tools])


async def openai_turn(agent: agents.Agent[Any], prompts: list[str], streamed: bool = False, **options: Any) -> None:
    items: Any = [{"role": "user", "content": prompt} for prompt in prompts]
    if streamed:
        async for _ in agents.Runner.run_streamed(agent, items, max_turns=1000, **options).stream_events():
            pass
    else:
        await agents.Runner.run(agent, items, max_turns=1000, **options)


def chat_of_pydantic(messages: Iterable[pai.ModelMessage]) -> list[Message]:
    converted = []
    for message in messages:
        if isinstance(message, pai.ModelResponse):
            calls = [(call.tool_call_id, call.tool_name, call.args_as_dict()) for call in message.tool_calls]
            converted.append(answer(message.text, calls))
        for part in message.parts:
            if isinstance(part, pai.ToolReturnPart):
                converted.append(result(part.tool_call_id, part.content))
            elif isinstance(part, pai.UserPromptPart | pai.SystemPromptPart):
                converted.append({"role": part.part_kind.removesuffix("-prompt"), "content": part.content})
    return converted


def pydantic_model(script: Script) -> FunctionModel:
    def reply_to(messages: list[pai.ModelMessage], info: Any) -> Message:
        system = [{"role": "system", "content": info.instructions}] if info.instructions else []
        return script.reply(system + chat_of_pydantic(messages))

    async def respond(messages: list[pai.ModelMessage], info: Any) -> pai.ModelResponse:
        reply = reply_to(messages, info)
        calls = [pai.ToolCallPart(name, given, id) for id, name, given in calls_in(reply)]
        parts: list[Any] = [pai.TextPart(reply["content"]), *calls] if reply["content"] else calls
        return pai.ModelResponse(parts, usage=pydantic_ai.RequestUsage(output_tokens=1))

    async def stream(messages: list[pai.ModelMessage], info: Any) -> AsyncIterator[Any]:
        reply = reply_to(messages, info)
        for text in filter(None, (reply["content"][:5], reply["content"][5:])):
            yield text
        for index, (id, name, given) in enumerate(calls_in(reply)):
            yield {index: DeltaToolCall(name, json.dumps(given), tool_call_id=id)}

    return FunctionModel(respond, stream_function=stream)


def pydantic_agent(script: Script, capabilities: Sequence[Any], **options: Any) -> pydantic_ai.Agent[Any, Any]:
    async def run_tool(ctx: pydantic_ai.RunContext[Any], /, **_: Any) -> Any:
        return script.results[str(ctx.tool_call_id)]

    tools = [pydantic_ai.Tool.from_schema(run_tool, it, it, _any_object(), takes_ctx=True) for it in script.tools]
    model = pydantic_model(script)
    return pydantic_ai.Agent(model, instructions=script.instructions, tools=tools, capabilities=capabilities, **options)


async def pydantic_turn(
    agent: pydantic_ai.Agent[Any, Any], history: list[Any], prompts: list[str], streamed: bool = False, **options: Any
) -> list[pai.ModelMessage]:
    """Returns the history with this turn."""

    async def consume(_ctx: Any, events: Any) -> None:
        async for _ in events:
            pass

    earlier = [pai.ModelRequest([pai.UserPromptPart(prompt)]) for prompt in prompts[:-1]]
    options |= {"event_stream_handler": consume if streamed else None}
    limits = pydantic_ai.UsageLimits(request_limit=None)
    done = await agent.run(prompts[-1], message_history=history + earlier, usage_limits=limits, **options)
    return list(done.all_messages())
