"""`SecateurCapability`, which stores an agent's messages and shortens its requests."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn, TypeVar

from pydantic_ai import AgentRunResult, CallToolsNode, FunctionToolset, RunContext, Tool
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import ModelRequestContext

from .._adapters.sessions import Sessions
from .._adapters.settings import Conversation, tool_definitions
from .._calls import Call
from .._errors import InvalidInputError, SecateurError
from .._store import Store
from .._types import Policy, Summarize
from ._messages import image_at, to_chat, with_changes

_T = TypeVar("_T")


class SecateurCapability(AbstractCapability[Any]):
    """Stores each conversation as a session, and gives the model the tools `recall` and `search_history`.

    With a `prune` policy, old and bulky results go to the model as stubs. With a `budget`, a request's messages and
    instructions stay within that many tokens; `summarize` is as in `Store.fit`. The run's history is never changed.
    `owner` is the user whom the conversations belong to, or a function that finds that user in the run's `deps`.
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
        self._sessions = Sessions(path_or_url, "pydantic-ai", prune, budget, summarize, owner)
        self._toolset = FunctionToolset[Any]([self._tool(*definition) for definition in tool_definitions()])

    @property
    def store(self) -> Store:
        """The store, for `search`, `full_history` and the like. It is shared, so do not close it."""
        return self._sessions.store

    @classmethod
    def get_serialization_name(cls) -> None:
        """An agent's spec does not name it, as the store's URL may hold a password."""

    def get_toolset(self) -> FunctionToolset[Any]:
        return self._toolset

    async def process_history(self, ctx: RunContext[Any], messages: list[ModelMessage]) -> list[ModelMessage]:
        """Stores the newest messages before a later capability can drop them."""
        await self._save(ctx, messages)
        return messages

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        history, messages = to_chat(ctx.messages, ctx.prompt), request_context.messages
        sent = history if messages == ctx.messages else to_chat(messages, ctx.prompt)
        parts = request_context.model_request_parameters.instruction_parts or ()
        instructions = "\n\n".join(part.content for part in parts)
        changes = await self._run(ctx, lambda it: self._sessions.follower(it, history).shorten(sent, instructions))
        return replace(request_context, messages=with_changes(messages, changes))

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        """Stores the response at once, since a run that fails gives its caller no history."""
        await self._save(ctx, [*ctx.messages, response])
        return response

    async def after_run(self, ctx: RunContext[Any], *, result: AgentRunResult[Any]) -> AgentRunResult[Any]:
        await self._save(ctx, result.all_messages())
        return result

    async def on_node_run_error(self, ctx: RunContext[Any], *, node: object, error: Exception) -> NoReturn:
        """Stores the results of the tools that had finished when another one raised."""
        if isinstance(node, CallToolsNode):
            with suppress(SecateurError):
                await self._save(ctx, ctx.messages)
        raise error

    async def _save(self, ctx: RunContext[Any], messages: Sequence[ModelMessage]) -> None:
        await self._run(ctx, lambda it: self._sessions.follower(it, to_chat(messages, ctx.prompt)).save())

    async def _run(self, ctx: RunContext[Any], step: Callable[[Conversation], Call[_T]]) -> _T:
        if ctx.conversation_id is None:
            raise InvalidInputError("the run has no `conversation_id`", "pass one to `run`")
        return await self._sessions.run_async(ctx.conversation_id, ctx.deps, step)

    def _tool(self, name: str, description: str, schema: dict[str, Any]) -> Tool[Any]:
        async def call(ctx: RunContext[Any], /, **arguments: Any) -> Any:
            text, image_urls = await self._run(ctx, lambda it: it.answer(name, arguments))
            return [text, *map(image_at, image_urls)] if image_urls else text

        return Tool.from_schema(call, name, description, schema, takes_ctx=True)
