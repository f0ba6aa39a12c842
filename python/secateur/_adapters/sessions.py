"""The sessions of an adapter that serves many conversations, through either client."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from .._async_store import shared_async_store
from .._calls import Call
from .._store import Store, shared_store
from .._types import Message, Policy, Summarize
from .follower import Follower, History
from .settings import Conversation, Settings, owner_in

_MOST_RECENT = 32
_T = TypeVar("_T")


class Sessions:
    """Steps in one session take turns, since a framework may run branches of a conversation side by side."""

    def __init__(
        self,
        path_or_url: str | os.PathLike[str],
        source: str,
        prune: Policy | None,
        budget: int | None,
        summarize: Summarize | None,
        owner: str | Callable[[Any], str] | None,
    ) -> None:
        if not callable(owner):
            owner_in(owner, None)
        self._settings = Settings(shared_store(path_or_url, create=True), source, prune, budget, summarize)
        self._owner = owner
        self._async_store = shared_async_store(path_or_url)
        self._locks: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()
        # A cache that saves hashing a whole history at each step. Any entry may be dropped.
        self._recent: dict[str, History] = {}
        self._guard = threading.Lock()

    @cached_property
    def store(self) -> Store:
        return shared_store(self._async_store._child.store.name, create=False)

    def run(self, session_id: str, context: object, step: Callable[[Conversation], Call[_T]]) -> _T:
        """`context` is what the `owner` function gets."""
        conversation = Conversation(self.store._calls, self._settings, session_id, owner_in(self._owner, context))
        with self._lock(session_id, threading.Lock):
            return self.store._run(step(conversation))

    async def run_async(self, session_id: str, context: object, step: Callable[[Conversation], Call[_T]]) -> _T:
        store = self._async_store
        conversation = Conversation(store._calls, self._settings, session_id, owner_in(self._owner, context))
        async with self._lock((asyncio.get_running_loop(), session_id), asyncio.Lock):
            return await store._run(step(conversation))

    def follower(self, conversation: Conversation, messages: list[Message]) -> Follower:
        history = History(messages, self._recent.get(conversation.id))
        with self._guard:
            self._recent.pop(conversation.id, None)
            self._recent[conversation.id] = history
            if len(self._recent) > _MOST_RECENT:
                del self._recent[next(iter(self._recent))]
        return Follower(conversation, history)

    def _lock(self, key: object, kind: Callable[[], Any]) -> Any:
        with self._guard:
            return self._locks.setdefault(key, kind())
