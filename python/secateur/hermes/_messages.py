"""Converts the agent's in-memory messages to the forms that the planner needs and that the stored rows have."""

from dataclasses import dataclass
from typing import Any

from .._errors import NotFoundError
from .._store import Store
from .._types import Edit, Message
from .._wire import scrub
from . import _host

_MEASURED_KEYS = (
    "role",
    "tool_calls",
    "tool_call_id",
    "name",
    "tool_name",
    "api_content",
    "reasoning",
    "reasoning_content",
    "reasoning_details",
    "codex_reasoning_items",
    "codex_message_items",
    "_compressed_summary",
)
_NAMING_KEYS = ("role", "tool_call_id", "message_uid", "_row_id", "_absorbed_row_ids")
_IMAGE_TYPES = ("image_url", "input_image", "image")


def for_planning(position: int, message: Message, *, editable: bool) -> Message:
    """The parts of a message that the planner reads. A non-editable result gets another role, so it is only counted."""
    light = {key: message[key] for key in _MEASURED_KEYS if message.get(key) is not None}
    if message.get("role") == "tool" and not editable:
        light["role"] = "spared_tool"
    return light | {"content": _without_pixels(message.get("content"), position)}


def _without_pixels(content: Any, position: int) -> Any:
    """Drops image data, as every image costs the same. `position` keeps images from looking like duplicates."""
    if isinstance(content, list):
        return [{"type": part["type"], "of": position} if _is_image(part) else part for part in content]
    if isinstance(content, dict) and isinstance(content.get("content"), list):
        return content | {"content": _without_pixels(content["content"], position)}
    return content


def _is_image(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") in _IMAGE_TYPES


@dataclass(frozen=True)
class Change:
    """One planned edit: the message as the agent holds it, and its row before and after."""

    index: int
    held: Message
    original: Message
    replacement: Message

    @classmethod
    def of(cls, store: Store, session_id: str, message: Message, edit: Edit) -> "Change":
        name = {key: message[key] for key in _NAMING_KEYS if message.get(key) is not None}
        original, stub = name | {"content": scrub(message["content"])}, edit["content"]
        if not isinstance(original["content"], str):
            original, handle = _as_stored(store, session_id, original)
            stub = _with_handle(stub, edit["handle"], handle)
        return cls(edit["index"], message, original, name | {"content": stub})

    def edited(self) -> Message:
        """The agent's message with its stub. The other keys are kept, or Hermes would append the message again."""
        edited = self.held | {"content": self.replacement["content"]}
        if self.replacement != self.original:
            edited.pop("api_content", None)
        return edited


def _as_stored(store: Store, session_id: str, message: Message) -> tuple[Message, str]:
    """A multipart message in the form that its row has, and the handle of that form.

    Hermes first stores a list of parts flattened, but a compaction rewrites it as a list.
    """
    handle = store.handle(message)
    try:
        store.recall_page(session_id, handle, max_chars=1)
    except NotFoundError:
        message = message | {"content": scrub(_host.borrow("flushed")(message["content"]))}
        handle = store.handle(message)
    return message, handle


def _with_handle(stub: Any, planned: str, stored: str) -> Any:
    if isinstance(stub, str):
        return stub.replace(planned, stored)
    if isinstance(stub, list):
        return [_with_handle(part, planned, stored) for part in stub]
    if isinstance(stub, dict) and "text" in stub:
        return stub | {"text": _with_handle(stub["text"], planned, stored)}
    return stub
