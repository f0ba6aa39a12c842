"""`SecateurMiddleware`, which stores an agent's messages and shortens its requests."""

import os
import uuid
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.tools import ToolRuntime
from langchain_core.messages import BaseMessage
from langchain_core.runnables.config import ensure_config, var_child_runnable_config
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.constants import TAG_NOSTREAM
from langgraph.runtime import ExecutionInfo, Runtime

from .._adapters.request import Changes
from .._adapters.sessions import Sessions
from .._adapters.settings import Conversation, tool_definitions
from .._calls import Call
from .._store import Store
from .._types import Policy, Summarize
from ..tools import content_for
from ._messages import to_chat, with_changes

_Request = ModelRequest[Any]
_Response = ModelResponse[Any]
_NAME_KEY = "secateur_session"


class SecateurMiddleware(AgentMiddleware[AgentState[Any], Any, Any]):
    """Stores each thread as a session, and gives the model the tools `recall` and `search_history`.

    With a `prune` policy, old and bulky results go to the model as stubs. With a `budget`, a request's messages and
    system prompt stay within that many tokens; `summarize` is as in `Store.fit`. The state keeps every message whole.
    `owner` is the user whom the threads belong to, or a function that finds that user in the run's `context`.
    """

    def __init__(
        self,
        path_or_url: str | os.PathLike[str],
        prune: Policy | None = None,
        budget: int | None = None,
        *,
        summarize: Summarize | None = None,
        owner: str | Callable[[Any], str] | None = None,
    ) -> None:
        super().__init__()
        self._sessions = Sessions(path_or_url, "langchain", prune, budget, summarize, owner)
        self.tools = [self._tool(*definition) for definition in tool_definitions()]

    @property
    def store(self) -> Store:
        """The store, for `search`, `full_history` and the like. It is shared, so do not close it."""
        return self._sessions.store

    def wrap_model_call(self, request: _Request, handler: Callable[[_Request], _Response]) -> _Response:
        name = _name_without_thread(request.state, request.runtime.execution_info)
        where = _where(request.state, request.runtime, name)
        with _unstreamed():
            changes = self._sessions.run(*where, partial(self._shorten, request))
        response = handler(request.override(messages=with_changes(request.messages, changes)))
        self._sessions.run(*where, partial(self._save, [*request.state["messages"], *response.result]))
        return _named(response, name)

    async def awrap_model_call(
        self, request: _Request, handler: Callable[[_Request], Awaitable[_Response]]
    ) -> _Response:
        name = _name_without_thread(request.state, request.runtime.execution_info)
        where = _where(request.state, request.runtime, name)
        with _unstreamed():
            changes = await self._sessions.run_async(*where, partial(self._shorten, request))
        response = await handler(request.override(messages=with_changes(request.messages, changes)))
        await self._sessions.run_async(*where, partial(self._save, [*request.state["messages"], *response.result]))
        return _named(response, name)

    def after_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        """Stores what no model call has seen, such as the result of a tool that ends the run."""
        self._sessions.run(*_where(state, runtime), partial(self._save, state["messages"]))

    async def aafter_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        await self._sessions.run_async(*_where(state, runtime), partial(self._save, state["messages"]))

    def _save(self, messages: Sequence[BaseMessage], conversation: Conversation) -> Call[str]:
        return self._sessions.follower(conversation, [to_chat(message) for message in messages]).save()

    def _shorten(self, request: _Request, conversation: Conversation) -> Call[Changes]:
        state = request.state["messages"]
        history = [to_chat(message) for message in state]
        converted = {id(message): stored for message, stored in zip(state, history, strict=True)}
        sent = [converted.get(id(message)) or to_chat(message) for message in request.messages]
        return self._sessions.follower(conversation, history).shorten(sent, request.system_prompt)

    def _tool(self, name: str, description: str, schema: dict[str, Any]) -> BaseTool:
        def call(runtime: ToolRuntime[Any, Any], **arguments: Any) -> Any:
            answer = self._sessions.run(*_where(runtime.state, runtime), lambda it: it.answer(name, arguments))
            return content_for("openai-chat", *answer)

        async def call_async(runtime: ToolRuntime[Any, Any], **arguments: Any) -> Any:
            where = _where(runtime.state, runtime)
            answer = await self._sessions.run_async(*where, lambda it: it.answer(name, arguments))
            return content_for("openai-chat", *answer)

        return StructuredTool(name=name, description=description, args_schema=schema, func=call, coroutine=call_async)


@contextmanager
def _unstreamed() -> Iterator[None]:
    """Keeps the tokens of a model that `summarize` calls out of the stream that the user reads."""
    config = ensure_config()
    config["tags"] = [*config["tags"], TAG_NOSTREAM]
    token = var_child_runnable_config.set(config)
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


def _where(
    state: AgentState[Any], runtime: Runtime[Any] | ToolRuntime[Any, Any], name: str | None = None
) -> tuple[str, object]:
    """The session's id, and the context that names its owner. `name` is from `_name_without_thread`."""
    execution = runtime.execution_info
    name = name or _name_without_thread(state, execution)
    thread = f"langchain-{name}" if name else str(execution and execution.thread_id)
    # An agent that a tool runs inherits the thread's id, but has a conversation of its own.
    tasks = execution.checkpoint_ns.split("|")[:-1] if execution else []
    callers = [task for task in tasks if task.startswith("tools:") or task.isdigit()]
    return "/".join([thread, *callers]), runtime.context


def _name_without_thread(state: AgentState[Any], execution: ExecutionInfo | None) -> str | None:
    """The name on the latest answer, or a new one. Messages cannot serve as a name: chats may share their first."""
    if execution and execution.thread_id is not None:
        return None
    names = (message.response_metadata.get(_NAME_KEY) for message in reversed(state["messages"]))
    return next(filter(None, names), None) or uuid.uuid4().hex


def _named(response: _Response, name: str | None) -> _Response:
    if name is None:
        return response
    result = [
        message.model_copy(update={"response_metadata": message.response_metadata | {_NAME_KEY: name}})
        for message in response.result
    ]
    return replace(response, result=result)
