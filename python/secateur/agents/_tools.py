"""The tools for an `Agent` that serves many chats. Each call finds the session of its own run."""

from collections.abc import Callable
from typing import Any

from agents import FunctionTool, ToolOutputImage, ToolOutputText
from agents.tool_context import ToolContext

from .._adapters.settings import tool_definitions
from .._errors import InvalidInputError
from ._session import SecateurSession

_SessionOf = Callable[[Any], SecateurSession]


def recall_tool(session_of: _SessionOf | None = None) -> FunctionTool:
    """A tool that reads a handle in the session whose `input_filter` the run has, or that is the run's `context`.

    If the session is elsewhere, give `session_of`. It gets the run's `context`.
    """
    return _tool(*tool_definitions()[0], session_of)


def search_tool(session_of: _SessionOf | None = None) -> FunctionTool:
    """The tool `search_history`. It finds its session as `recall_tool` does."""
    return _tool(*tool_definitions()[1], session_of)


def _tool(name: str, description: str, schema: dict[str, Any], session_of: _SessionOf | None) -> FunctionTool:
    async def call(run: ToolContext[Any], arguments: str) -> Any:
        session = session_of(run.context) if session_of else _session_in(run)
        if not isinstance(session, SecateurSession):
            hint = "pass the session's `input_filter` in the run's config, or give the tool a `session_of`"
            raise InvalidInputError(f"the tool `{name}` finds no SecateurSession for this run", hint)
        text, urls = await session._run(session._conversation.answer(name, arguments))
        return [ToolOutputText(text=text), *(ToolOutputImage(image_url=url) for url in urls)] if urls else text

    return FunctionTool(name, description, schema, call, strict_json_schema=False)


def _session_in(run: ToolContext[Any]) -> object:
    if isinstance(run.context, SecateurSession):
        return run.context
    return getattr(run.run_config and run.run_config.call_model_input_filter, "__self__", None)
