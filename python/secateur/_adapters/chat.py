"""Chat messages, the form in which the adapters store and compare a framework's messages."""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any

from .._types import Message

_SUMMARY_START = "[CONTEXT SUMMARY]:"
_STUB_END = re.compile(r"\[.{,200}(recall:[0-9a-f]{16})")
_CUT_START = "[cut from the result of call "
_ENCODER = json.JSONEncoder(ensure_ascii=False, default=str)


def assistant(content: Any, calls: Iterable[tuple[str | None, str | None, Any]], reasoning: str) -> Message:
    """Each call is its id, the tool's name and the arguments."""
    message: Message = {"role": "assistant", "content": content}
    for id, name, arguments in calls:
        function = {"name": name or "", "arguments": as_text(arguments)}
        message.setdefault("tool_calls", []).append({"id": id or "", "type": "function", "function": function})
    return message | {"reasoning_content": reasoning} if reasoning else message


def as_text(value: object) -> str:
    return value if isinstance(value, str) else _ENCODER.encode(value)


def text_part(value: object) -> dict[str, Any]:
    return {"type": "text", "text": as_text(value)}


def content_of(parts: list[dict[str, Any]]) -> str | list[dict[str, Any]]:
    """Plain text, unless there is an image."""
    return "\n".join(part["text"] for part in parts) if all("text" in part for part in parts) else parts


def digest(message: Message) -> str:
    """Equal for messages that say the same. A framework's ids and times are left out, as they may change."""
    fields = [message["role"], message.get("tool_call_id") or "", message.get("content") or ""]
    for call in message.get("tool_calls") or ():
        function = call.get("function", {})
        fields += [call.get("id"), function.get("name"), function.get("arguments")]
    return hash_of(*map(as_text, fields))


def hash_of(*texts: str) -> str:
    joined = "".join([f"{len(text)}:{text}" for text in texts])
    return hashlib.sha256(joined.encode(errors="surrogatepass")).hexdigest()[:24]


def call_ids(message: Message) -> tuple[str, ...]:
    """The role and the ids of a message's calls, or of the call that it answers. Empty for any other message."""
    ids = [message["tool_call_id"]] if "tool_call_id" in message else [c["id"] for c in message.get("tool_calls", ())]
    return (message["role"], *ids) if ids else ()


def is_summary(message: Message) -> bool:
    content = message.get("content")
    return message.get("role") == "user" and isinstance(content, str) and content.startswith(_SUMMARY_START)


def stub_handle(body: Any) -> str | None:
    """The handle in a result that is a stub, was cut, or has a stub in place of an image."""
    texts = [part.get("text") for part in body if isinstance(part, dict)] if isinstance(body, list) else [body]
    for text in texts:
        if isinstance(text, str):
            last_line = text[text.rfind("\n") + 1 :]
            stub = _STUB_END.fullmatch(last_line)
            if stub and (last_line == text or last_line.startswith(_CUT_START)):
                return stub[1]
    return None
