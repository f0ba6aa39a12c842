"""Keeps the usual handler of a refused edit, which writes the whole transcript, from undoing another writer's work."""

import json
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from ._errors import PruneRowStaleError, PruneRowUnresolvedError

_MOST_SESSIONS = 4096
_T = TypeVar("_T")
_AnyMessage = Mapping[str, Any]


class Seen(NamedTuple):
    """The digest of a transcript when it was last read whole, and the newest message read or appended since."""

    digest: str | None = None
    last_id: int | None = None


class _Refusal(NamedTuple):
    is_stale: bool
    originals: frozenset[int]
    """The hashes of the bodies that the caller wanted to replace."""


class FallbackGuard:
    """`PruneRowStaleError` is a `PruneRowUnresolvedError`, so a handler that is meant for the one catches both."""

    def __init__(self) -> None:
        self._seen: OrderedDict[str, Seen] = OrderedDict()
        self._refusals: OrderedDict[str, _Refusal] = OrderedDict()

    def note_read(self, session_id: str, digest: str, ids: list[int]) -> None:
        self._refusals.pop(session_id, None)
        _remember(self._seen, session_id, Seen(digest, ids[-1] if ids else None))

    def note_later(self, session_id: str, ids: list[int]) -> None:
        if ids and (seen := self._seen.get(session_id)):
            self._seen[session_id] = seen._replace(last_id=max(ids[-1], seen.last_id or 0))

    def note_own_edit(self, session_id: str) -> None:
        self._refusals.pop(session_id, None)
        self._seen.pop(session_id, None)

    def note_refusal(self, session_id: str, error: PruneRowUnresolvedError, originals: Iterable[_AnyMessage]) -> None:
        refusal = _Refusal(isinstance(error, PruneRowStaleError), frozenset(map(_body_hash, originals)))
        _remember(self._refusals, session_id, refusal)

    def to_check(self, session_id: str) -> Seen | None:
        """After a refusal: what the caller knows of the transcript. Raises if that is known to have changed."""
        refusal = self._refusals.get(session_id)
        if refusal and refusal.is_stale:
            raise _stale(session_id)
        return refusal and self._seen.get(session_id, Seen())

    def compare(self, session_id: str, live: Iterable[_AnyMessage], messages: Iterable[_AnyMessage]) -> None:
        """For a caller that has not read the transcript: raises if a result is not as that caller can have had it."""
        results = [it for it in messages if isinstance(it, Mapping) and isinstance(it.get("tool_call_id"), str)]
        calls = {result["tool_call_id"] for result in results}
        refusal = self._refusals.get(session_id)
        known = {*map(_body_hash, results), *(refusal.originals if refusal else ())}
        if any(row.get("tool_call_id") in calls and _body_hash(row) not in known for row in live):
            raise _stale(session_id)


def _body_hash(message: _AnyMessage) -> int:
    return hash(json.dumps(message.get("content"), sort_keys=True, default=str))


def _stale(session_id: str) -> PruneRowStaleError:
    message = f"session {session_id!r} was changed by another writer, whose edit this would undo"
    error = PruneRowStaleError(message, "read it again with `messages`, and plan again")
    error.refusal = "changed"
    return error


def _remember(recent: OrderedDict[str, _T], session_id: str, value: _T) -> None:
    recent.pop(session_id, None)
    recent[session_id] = value
    if len(recent) > _MOST_SESSIONS:
        recent.popitem(last=False)
