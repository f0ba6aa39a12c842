"""Pydantic AI's messages as chat messages, and a request with the store's changes.

A response is one chat message, and so is each part of a request that has words. Any other part records the agent's
tools, settings or instructions. It is not stored, and stays in the request.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from pydantic_ai.messages import (
    BinaryContent,
    CompactionPart,
    ImageUrl,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    RetryFeedbackPart,
    SystemPromptPart,
    TextContent,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_core import to_jsonable_python

from .._adapters import chat
from .._adapters.request import Changes
from .._types import Message
from ..tools import image_part

_WITH_WORDS = (SystemPromptPart, UserPromptPart, ToolReturnPart, RetryFeedbackPart, CompactionPart)


def to_chat(messages: Iterable[ModelMessage], prompt: object) -> list[Message]:
    """`prompt` is the run's. Any other that comes with tool results is the extra content of one of those."""
    converted = []
    for message in messages:
        if isinstance(message, ModelResponse):
            converted.append(_from_response(message))
        else:
            has_results = any(isinstance(part, ToolReturnPart) for part in message.parts)
            for part in (part for part in message.parts if isinstance(part, _WITH_WORDS)):
                is_of_tool = has_results and isinstance(part, UserPromptPart) and part.content != prompt
                is_feedback = is_of_tool or isinstance(part, RetryFeedbackPart)
                converted.append(_from_part(part) | ({"is_feedback": True} if is_feedback else {}))
    return converted


def _from_response(response: ModelResponse) -> Message:
    said, calls, thoughts = [], [], []
    for part in response.parts:
        if part.part_kind == "tool-call":
            calls.append((part.tool_call_id, part.tool_name, part.args_as_json_str()))
        elif part.part_kind == "thinking":
            thoughts.append(part.content)
        else:
            said.append(getattr(part, "content", part))
    return chat.assistant(_content(said), calls, "\n".join(thoughts))


def _from_part(
    part: SystemPromptPart | UserPromptPart | ToolReturnPart | RetryFeedbackPart | CompactionPart,
) -> Message:
    if isinstance(part, ToolReturnPart):
        body = part.content
        if not isinstance(body, str):
            body = _content(filter(None, [part.model_response_str(wrap_if_error=False), *part.files]))
        return {"role": "tool", "tool_call_id": part.tool_call_id, "name": part.tool_name, "content": body}
    if isinstance(part, RetryFeedbackPart):
        return {"role": "user", "content": part.model_response()}
    if isinstance(part, CompactionPart):
        return {"role": "user", "content": part.content or ""}
    content = _content([part.content] if isinstance(part.content, str) else part.content)
    return {"role": "system" if isinstance(part, SystemPromptPart) else "user", "content": content}


def _content(items: Iterable[object]) -> str | list[dict[str, Any]]:
    return chat.content_of([_chat_part(item) for item in items])


def _chat_part(item: object) -> dict[str, Any]:
    if isinstance(item, str):
        return chat.text_part(item)
    if isinstance(item, ImageUrl):
        return image_part("openai-chat", item.url)
    if isinstance(item, BinaryContent) and item.is_image:
        return image_part("openai-chat", item.data_uri)
    if isinstance(item, TextContent):
        return chat.text_part(item.content)
    return chat.text_part(to_jsonable_python(item, bytes_mode="base64", fallback=str))


def image_at(url: str) -> BinaryContent | ImageUrl:
    return BinaryContent.from_data_uri(url) if url.startswith("data:") else ImageUrl(url)


def with_changes(messages: Sequence[ModelMessage], changes: Changes) -> list[ModelMessage]:
    changed: list[ModelMessage] = []
    positions = count()
    for message in messages:
        if isinstance(message, ModelResponse):
            at = next(positions)
            changed += [ModelRequest([summary]) for summary in _summaries(changes, at)]
            if at not in changes.folded:
                changed.append(message)
        elif (parts := list(_changed_parts(message, changes, positions))) == list(message.parts):
            changed.append(message)
        elif parts:
            changed.append(replace(message, parts=parts))
    return changed + [ModelRequest([summary]) for summary in _summaries(changes, next(positions))]


def _changed_parts(request: ModelRequest, changes: Changes, positions: Iterator[int]) -> Iterator[ModelRequestPart]:
    for part in request.parts:
        if not isinstance(part, _WITH_WORDS):
            yield part
            continue
        at = next(positions)
        yield from _summaries(changes, at)
        # A result with a `tool_kind` has a structure that the framework reads, so a stub cannot stand in for it.
        if at in changes.stored and isinstance(part, ToolReturnPart) and part.tool_kind is None:
            yield replace(part, content=_result(changes.stored[at]["content"]))
        elif at not in changes.folded:
            yield part


def _summaries(changes: Changes, at: int) -> list[UserPromptPart]:
    return [UserPromptPart(summary["content"]) for summary in changes.summaries.get(at, ())]


def _result(content: str | list[dict[str, Any]]) -> Any:
    if isinstance(content, str):
        return content
    return [part["text"] if "text" in part else image_at(part["image_url"]["url"]) for part in content]
