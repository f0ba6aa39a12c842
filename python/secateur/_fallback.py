"""Keeps the usual handler of a refused edit, which writes the whole transcript, from undoing another writer's edit."""

from collections import OrderedDict
from typing import TypeVar

from ._errors import PruneRowStaleError, PruneRowUnresolvedError

_MOST_SESSIONS = 4096
_T = TypeVar("_T")


class FallbackGuard:
    """`PruneRowStaleError` is a `PruneRowUnresolvedError`, so a handler that is meant for the one catches both."""

    def __init__(self) -> None:
        self._digests: OrderedDict[str, str] = OrderedDict()
        self._is_stale: OrderedDict[str, bool] = OrderedDict()

    def note_read(self, session_id: str, digest: str) -> None:
        self._is_stale.pop(session_id, None)
        _remember(self._digests, session_id, digest)

    def note_own_edit(self, session_id: str) -> None:
        self._is_stale.pop(session_id, None)
        self._digests.pop(session_id, None)

    def note_refusal(self, session_id: str, refusal: PruneRowUnresolvedError) -> None:
        _remember(self._is_stale, session_id, isinstance(refusal, PruneRowStaleError))

    def digest_to_check(self, session_id: str) -> str | None:
        """After a refusal: what the transcript was when it was last read. Raises if it is known to have changed."""
        is_stale = self._is_stale.get(session_id)
        if is_stale:
            message = f"session {session_id!r} was changed by another writer, whose edit this would undo"
            error = PruneRowStaleError(message, "read it again with `messages`, and plan again")
            error.refusal = "changed"
            raise error
        return None if is_stale is None else self._digests.get(session_id)


def _remember(recent: OrderedDict[str, _T], session_id: str, value: _T) -> None:
    recent.pop(session_id, None)
    recent[session_id] = value
    if len(recent) > _MOST_SESSIONS:
        recent.popitem(last=False)
