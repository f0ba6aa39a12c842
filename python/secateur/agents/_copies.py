"""Lets `new.add_items(await old.get_items())` bring along the text behind the stubs and the summary.

An item is a plain dict, with no room to name its session. So this process remembers where its latest stubs were read.
"""

import json
import threading
from collections import OrderedDict
from contextlib import suppress
from typing import NamedTuple

from .._adapters import chat
from .._adapters.settings import Conversation
from .._async_store import AsyncStore
from .._calls import Call, logger
from .._errors import NotFoundError, SecateurError
from .._types import Message
from ._items import items_of, to_message

_MOST_REMEMBERED = 50_000


class Source(NamedTuple):
    address: str
    session_id: str


_sources: OrderedDict[str, Source] = OrderedDict()
_lock = threading.Lock()


def _key(message: Message) -> str | None:
    is_short = chat.stub_handle(message.get("content")) if message["role"] == "tool" else chat.is_summary(message)
    return chat.digest(message) if is_short else None


def remember(messages: list[Message], source: Source) -> None:
    keys = list(filter(None, map(_key, messages)))
    with _lock:
        for key in keys:
            _sources[key] = source
            _sources.move_to_end(key)
        while len(_sources) > _MOST_REMEMBERED:
            _sources.popitem(last=False)


def source_of(messages: list[Message]) -> Source | None:
    return next(filter(None, (_sources.get(key) for key in map(_key, messages) if key)), None)


async def versions_in(source: Source, messages: list[Message], owner: str | None) -> list[list[Message]]:
    """The versions of each message, from its original on. A whole transcript with a summary gives the whole history."""
    try:
        async with AsyncStore(source.address, create=False) as store:
            if owner is not None and (await store.session_info(source.session_id))["owner"] not in (None, owner):
                raise NotFoundError("it has another owner")
            if any(map(chat.is_summary, messages)):
                live = [to_message(item) for item in items_of(await store.messages(source.session_id))]
                if messages[: len(live)] == live:
                    history = map(to_message, items_of(await store.full_history(source.session_id)))
                    return [[message] for message in (*history, *messages[len(live) :])]
            return [await _versions(store, source.session_id, message) for message in messages]
    except SecateurError as error:
        logger.warning("stubs from session %r are stored without their originals: %s", source.session_id, error)
        return [[message] for message in messages]


async def _versions(store: AsyncStore, session_id: str, message: Message) -> list[Message]:
    """A result that was cut or lost its images can become a stub later, so there may be several."""
    versions = [message]
    with suppress(NotFoundError, ValueError):
        while message["role"] == "tool" and (handle := chat.stub_handle(versions[0]["content"])):
            earlier = message | {"content": await store.recall(session_id, handle)}
            # A list of parts is recalled as its JSON.
            if await store.handle(earlier) != handle:
                earlier["content"] = json.loads(earlier["content"])
            versions.insert(0, earlier)
    return versions


def shorten_again(conversation: Conversation, ids: list[int], versions: list[list[Message]]) -> Call[None]:
    """Takes each appended original through its later versions, which keeps it as a twin."""
    for step in range(1, max(map(len, versions))):
        rows = [(id, its) for id, its in zip(ids, versions, strict=True) if step < len(its)]
        changes = [(its[step - 1] | {"_row_id": id}, its[step]) for id, its in rows]
        yield from conversation.calls.rewrite_pruned_rows(conversation.id, changes)
