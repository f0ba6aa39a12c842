"""Commits the SDK's own compactions. They archive what they replace, so it can still be searched and recalled."""

from collections.abc import Callable
from itertools import takewhile
from typing import Any

from .._adapters import chat
from .._adapters.request import align
from .._adapters.settings import Conversation
from .._calls import Call
from .._errors import NotFoundError, PruneRowStaleError
from .._types import Message
from ._items import Item, from_message, to_message


def replace_all(conversation: Conversation, output: list[Item]) -> Call[None]:
    yield from conversation.open()
    live = yield from conversation.calls.messages(conversation.id, row_ids=True)
    yield from conversation.calls.archive_and_compact(conversation.id, _successors(live, output), held=live)


def replace_suffix(
    conversation: Conversation, suffix: list[Message], output: list[Item], is_expired: Callable[[Any], bool] | None
) -> Call[bool]:
    """Writes nothing, and returns False, unless the transcript still ends with `suffix`."""
    try:
        live = yield from conversation.calls.messages(conversation.id, row_ids=True)
        if not suffix or live[-len(suffix) :] != suffix:
            return False
        kept = live[: -len(suffix)]
        if is_expired:
            kept = kept[len(list(takewhile(lambda row: all(map(is_expired, from_message(row))), kept))) :]
        yield from conversation.calls.archive_and_compact(
            conversation.id, kept + _successors(suffix, output), held=live
        )
    except (NotFoundError, PruneRowStaleError):
        return False
    return True


def _successors(replaced: list[Message], output: list[Item]) -> list[Message]:
    """A compaction repeats the user's messages. They are stored as copies, so that the history has each once."""
    messages = [to_message(item) for item in output]
    keys = [chat.digest(message) if message["role"] == "user" and message["content"] else None for message in messages]
    for at, place in align([chat.digest(row) for row in replaced], keys).items():
        messages[place]["_row_id"] = replaced[at]["_row_id"]
    return messages
