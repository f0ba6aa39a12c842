"""Lossless conversion between Responses API items and chat messages, which can be searched, pruned and read by Hermes.

An item's text becomes the message's content or tool call arguments. The rest is kept as JSON text under `NOTE_KEY`,
which preserves its key order, numbers and surrogates: `[version, path to the text, item with null at that path]`.
"""

import json
import math
from collections import Counter
from functools import reduce
from operator import getitem
from typing import Any

from .._adapters.chat import as_text, stub_handle
from .._errors import SecateurError
from .._types import Message
from .._wire import scrub

NOTE_KEY = "openai_agents_item"
_NOTE_VERSION = 1
HOSTED_MCP_KINDS = ("mcp_approval_request", "mcp_approval_response", "mcp_call")

Item = dict[str, Any]
_Path = list[str | int]


def to_message(item: Item) -> Message:
    message, path, text = _split(item)
    exact = _is_plain(text)
    # The commonest items need no note, which makes their append quicker.
    is_plain_output = (
        list(item) == ["call_id", "output", "type"] and isinstance(text, str) and _is_plain(item["call_id"])
    )
    if exact and (is_plain_output or list(item) == ["content", "role"]) and from_message(message) == [item]:
        return message
    rest = _put(item, path, None) if path and exact else item
    return message | {NOTE_KEY: json.dumps([_NOTE_VERSION, path, rest], separators=(",", ":"))}


def to_chat(item: Item) -> Message:
    """The message without its note, which is enough to compare items."""
    return _split(item)[0]


def _split(item: Item) -> tuple[Message, _Path, Any]:
    message, path = _shape(item)
    text = _at(item, path) if path else None
    if path == ["arguments"]:
        message["tool_calls"][0]["function"]["arguments"] = text
    elif item.get("type") == "reasoning" and (summary := _summary_of(item)):
        # The note has the whole item. The flag keeps a compaction from parting it from the item that follows.
        message |= {"content": summary, "is_reasoning": True}
    elif item.get("type") in HOSTED_MCP_KINDS and _is_plain(item):
        # Repeated as a block, so that it is counted and searched, and stays with its approval.
        message["content"] = [item]
    elif not path and message["role"] == "tool":
        message["content"] = shell_text(item.get("output"))
    else:
        message["content"] = text if isinstance(text, str) or _is_plain(text) else None
    return message, path, text


def _summary_of(reasoning: Item) -> str:
    lists = [parts for parts in (reasoning.get("summary"), reasoning.get("content")) if isinstance(parts, list)]
    texts = [part.get("text") for parts in lists for part in parts if isinstance(part, dict)]
    return "\n\n".join(text for text in texts if isinstance(text, str))


def shell_text(output: Any) -> str | None:
    """What the commands of a shell call printed. None for any other output."""
    results = output if isinstance(output, list) and all(isinstance(it, dict) for it in output) else []
    streams = [result.get(name) for result in results for name in ("stdout", "stderr")]
    return "\n".join(text for text in streams if text and isinstance(text, str)) or None


def _with_shell_text(item: Item, text: Any) -> Item:
    """The item, with its stub if it is a pruned shell output. Each command keeps its outcome."""
    printed = shell_text(item.get("output"))
    if printed is None or not isinstance(text, str) or text in (printed, scrub(printed)):
        return item
    first, *others = (result | {"stdout": "", "stderr": ""} for result in item["output"])
    return item | {"output": [first | {"stdout": text}, *others]}


def _shape(item: Item) -> tuple[Message, _Path]:
    """The chat message for an item, without its text, and the path to that text in the item."""
    kind, role, call_id = str(item.get("type", "message")), item.get("role"), item.get("call_id")
    if kind == "message" and role and isinstance(role, str):
        match item.get("content"):
            case [{"text": str()}]:
                return {"role": role}, ["content", 0, "text"]
            case str() | list():
                return {"role": role}, ["content"]
        return {"role": role}, []
    if isinstance(call_id, str) and kind.endswith("_output"):
        # Only these two kinds accept a string in place of a list, so only their lists can be replaced by a stub.
        takes_stub = str | list if kind in ("function_call_output", "custom_tool_call_output") else str
        return {"role": "tool", "tool_call_id": call_id}, ["output"] if isinstance(
            item.get("output"), takes_stub
        ) else []
    if isinstance(call_id, str) and kind.endswith("_call"):
        # A custom, shell or patch call has no `arguments`. Its input is repeated as such, to be counted and searched.
        given = as_text({key: item[key] for key in ("input", "action", "operation") if key in item})
        call = {"id": call_id, "type": "function", "function": {"name": item.get("name", kind), "arguments": given}}
        path: _Path = ["arguments"] if isinstance(item.get("arguments"), str) else []
        return {"role": "assistant", "content": None, "tool_calls": [call]}, path
    return {"role": "assistant"}, []


def from_message(message: Message) -> list[Item]:
    """The stored item, with its stub if it was pruned. Another program's message may become several items."""
    if NOTE_KEY not in message:
        return _from_chat(message)
    version, *note = json.loads(message[NOTE_KEY])
    if version != _NOTE_VERSION:
        raise SecateurError(f"an item was stored in format {version}, which this release cannot read", "upgrade it")
    path, item = note
    if not path:
        return [_with_shell_text(item, message.get("content"))]
    kept = _at(item, path)
    text = message["tool_calls"][0]["function"]["arguments"] if path == ["arguments"] else message["content"]
    if kept is not None and text in (None, kept, scrub(kept)):
        return [item]
    if path == ["output"] and isinstance(text, list) and stub_handle(text):
        text = [_as_input(part) for part in text]
    return [_put(item, path, text)]


def items_of(messages: list[Message]) -> list[Item]:
    return [item for message in messages for item in from_message(message)]


def outputs_of(items: list[Item]) -> dict[str, Any]:
    """Tool outputs by call id, leaving out any id that several outputs share."""
    outputs = [item for item in items if "output" in item and isinstance(item.get("call_id"), str)]
    uses = Counter(item["call_id"] for item in outputs)
    return {item["call_id"]: item["output"] for item in outputs if uses[item["call_id"]] == 1}


def with_outputs(items: list[Item], outputs: dict[str, Any]) -> list[Item]:
    own = outputs_of(items).keys() & outputs.keys()
    return [
        it | {"output": outputs[it["call_id"]]} if "output" in it and it.get("call_id") in own else it for it in items
    ]


def _from_chat(message: Message) -> list[Item]:
    role, content = message["role"], message.get("content")
    if role == "assistant" and isinstance(content, list):
        content = "\n".join(part.get("text", "") for part in content if isinstance(part, dict))
    elif isinstance(content, list):
        content = [_as_input(part) for part in content]
    if role == "tool":
        return [{"call_id": message.get("tool_call_id"), "output": content or "", "type": "function_call_output"}]
    calls = [
        {"type": "function_call", "call_id": call.get("id")}
        | {key: call.get("function", {}).get(key, "") for key in ("name", "arguments")}
        for call in message.get("tool_calls") or ()
    ]
    says_something = role in ("user", "assistant", "system", "developer") and (content or not calls)
    return [{"content": "" if content is None else content, "role": role}, *calls] if says_something else calls


def _as_input(part: Any) -> Any:
    match part:
        case {"type": "text", "text": text}:
            return {"type": "input_text", "text": text}
        case {"type": "image_url", "image_url": {"url": url}}:
            return {"type": "input_image", "image_url": url, "detail": "auto"}
    return part


def _is_plain(value: Any) -> bool:
    """Whether the value can be stored in a column and read back unchanged."""
    match value:
        case str():
            return value.isascii() or bool(scrub(value) == value)
        case list():
            return all(map(_is_plain, value))
        case dict():
            return all(map(_is_plain, [*value, *value.values()]))
        case float():
            return math.isfinite(value)
        case int():
            return abs(value) < 2**63
    return value is None


def _at(item: Item, path: _Path) -> Any:
    start: Any = item
    return reduce(getitem, path, start)


def _put(within: Any, path: _Path, value: Any) -> Any:
    """A copy of `within`, with `value` at `path`."""
    if not path:
        return value
    copy = within.copy()
    copy[path[0]] = _put(within[path[0]], path[1:], value)
    return copy
