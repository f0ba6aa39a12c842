"""LangChain's messages as chat messages, and a request with the store's changes."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from .._adapters import chat
from .._adapters.request import Changes
from .._types import Message
from ..tools import image_part

# These repeat an `AIMessage`'s own lists of calls.
_CALL_BLOCKS = ("tool_call", "tool_call_chunk", "invalid_tool_call")


def to_chat(message: BaseMessage) -> Message:
    if isinstance(message, AIMessage):
        return _from_model(message)
    is_text = isinstance(message.content, str)
    content = message.content if is_text else chat.content_of([_part(block) for block in message.content_blocks])
    if isinstance(message, ToolMessage):
        named = {"name": message.name} if message.name else {}
        return {"role": "tool", "tool_call_id": message.tool_call_id, "content": content, **named}
    role = "system" if isinstance(message, SystemMessage) else getattr(message, "role", "user")
    return {"role": role, "content": content}


def _from_model(message: AIMessage) -> Message:
    is_text = isinstance(message.content, str) and not message.additional_kwargs
    blocks: Sequence[Mapping[str, Any]] = [chat.text_part(message.content)] if is_text else message.content_blocks
    reasoning = "\n".join(block.get("reasoning") or "" for block in blocks if block["type"] == "reasoning")
    parts = [_part(block) for block in blocks if block["type"] not in ("reasoning", *_CALL_BLOCKS)]
    calls: list[Mapping[str, Any]] = [*message.tool_calls, *message.invalid_tool_calls]
    return chat.assistant(chat.content_of(parts), [(it["id"], it["name"], it["args"]) for it in calls], reasoning)


def _part(block: Mapping[str, Any]) -> dict[str, Any]:
    match block:
        case {"type": "text", "text": str(text)}:
            return chat.text_part(text)
        case {"type": "image", "url": str(url)}:
            return image_part("openai-chat", url)
        case {"type": "image", "base64": str(data), "mime_type": str(kind)}:
            return image_part("openai-chat", f"data:{kind};base64,{data}")
    # LangChain makes up a new id each time that it converts a block.
    return chat.text_part({key: value for key, value in block.items() if key != "id"})


def with_changes(messages: Sequence[AnyMessage], changes: Changes) -> list[AnyMessage]:
    changed: list[AnyMessage] = []
    for at, message in enumerate([*messages, None]):
        changed += [HumanMessage(summary["content"]) for summary in changes.summaries.get(at, ())]
        if message is not None and at not in changes.folded:
            stub = changes.stored.get(at)
            changed.append(message.model_copy(update={"content": stub["content"]}) if stub else message)
    return changed
