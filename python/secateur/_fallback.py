"""Keeps the usual handler of a refused edit, which writes the whole transcript, from undoing another writer's work."""

from collections import OrderedDict
from typing import NamedTuple, TypeVar

from ._errors import PruneRowStaleError, PruneRowUnresolvedError

_MOST_SESSIONS = 4096
_T = TypeVar("_T")


class Seen(NamedTuple):
    """The digest of a transcript when it was last read whole, and the newest message read or appended since."""

    digest: str | None = None
    last_id: int | None = None


class FallbackGuard:
    """`PruneRowStaleError` is a `PruneRowUnresolvedError`, so a handler that is meant for the one catches both."""

    def __init__(self) -> None:
        self._seen: OrderedDict[str, Seen] = OrderedDict()
        self._is_stale: OrderedDict[str, bool] = OrderedDict()

    def note_read(self, session_id: str, digest: str, ids: list[int]) -> None:
        self._is_stale.pop(session_id, None)
        _remember(self._seen, session_id, Seen(digest, ids[-1] if ids else None))

    def note_later(self, session_id: str, ids: list[int]) -> None:
        if ids and (seen := self._seen.get(session_id)):
            self._seen[session_id] = seen._replace(last_id=max(ids[-1], seen.last_id or 0))

    def note_own_edit(self, session_id: str) -> None:
        self._is_stale.pop(session_id, None)
        self._seen.pop(session_id, None)

    def note_refusal(self, session_id: str, refusal: PruneRowUnresolvedError) -> None:
        _remember(self._is_stale, session_id, isinstance(refusal, PruneRowStaleError))

    def to_check(self, session_id: str) -> Seen:
        """After a refusal: what the caller knows of the transcript. Raises if that is known to have changed."""
        is_stale = self._is_stale.get(session_id)
        if is_stale:
            message = f"session {session_id!r} was changed by another writer, whose edit this would undo"
            error = PruneRowStaleError(message, "read it again with `messages`, and plan again")
            error.refusal = "changed"
            raise error
        return Seen() if is_stale is None else self._seen.get(session_id, Seen())


def _remember(recent: OrderedDict[str, _T], session_id: str, value: _T) -> None:
    recent.pop(session_id, None)
    recent[session_id] = value
    if len(recent) > _MOST_SESSIONS:
        recent.popitem(last=False)
