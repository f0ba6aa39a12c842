"""Commits a prune: through the `secateur rpc` child in Hermes 0.22, and through Hermes's storage interface later."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from .._errors import BusyError, ChildDiedError, LeasedError, PruneRowStaleError, PruneRowUnresolvedError
from .._store import Store, shared_store
from .._types import Message
from . import _host
from ._messages import Change

_T = TypeVar("_T")
# Hermes's exceptions are matched by class name, since the module that defines them is not public.
_HERMES_ERRORS = {
    "PruneRowStale": PruneRowStaleError,
    "PruneRowUnresolved": PruneRowUnresolvedError,
    "TurnLeaseLost": LeasedError,
    "CompressionInProgress": LeasedError,
    "StoreContention": BusyError,
}


class Storage(ABC):
    """The store that an engine is bound to."""

    def __init__(self, path: Path, *, read_only: bool) -> None:
        self.path = path
        self.read_only = read_only

    @cached_property
    def store(self) -> Store:
        """Our client, which starts the child process when it is first needed."""
        return shared_store(self.path, create=False)

    @abstractmethod
    def _column(self, session_id: str, name: str) -> Any:
        """A value from the session's row, or None."""

    def has_parent(self, session_id: str) -> bool:
        return bool(self._column(session_id, "parent_session_id"))

    def user_of(self, session_id: str) -> str | None:
        return str(self._column(session_id, "user_id") or "") or None

    @abstractmethod
    def commit(self, session_id: str, changes: list[Change], patch: Mapping[str, Any]) -> list[str | None]:
        """Writes all of the changes or none. Returns Hermes's digest of each row, where there is a new one."""

    def refuses(self, session_id: str, change: Change) -> bool:
        """Whether the row is missing or has changed. It finds out by committing a no-op edit, which writes nothing."""
        try:
            self.commit(session_id, [replace(change, replacement=change.original)], {})
        except PruneRowUnresolvedError:
            return True
        return False


class SessionDbStorage(Storage):
    """For Hermes 0.22, which cannot rewrite a row in place, so the child process does it."""

    def __init__(self, db: Any) -> None:
        super().__init__(Path(db.db_path), read_only=bool(getattr(db, "read_only", False)))
        self._db = db

    def _column(self, session_id: str, name: str) -> Any:
        return (self._db.get_session(session_id) or {}).get(name)

    def commit(self, session_id: str, changes: list[Change], patch: Mapping[str, Any]) -> list[str | None]:
        # Check for the Hermes functions that are needed after the write, so that a missing one fails before it.
        for role in _host.FOR_SESSION_DB:
            _host.borrow(role)
        pairs = [(change.original, change.replacement) for change in changes]
        holder = _own_lease_holder()
        twice(lambda: self.store.rewrite_pruned_rows(session_id, pairs, model_config_patch=patch, lease_holder=holder))
        return [self._snapshot_if_holding(session_id, change.replacement) for change in changes]

    def _snapshot_if_holding(self, session_id: str, message: Message) -> str | None:
        """Hermes's digest of the message's live row, provided that the row holds the message's body."""
        keys = [("_row_id", "id"), ("message_uid", "message_uid"), ("tool_call_id", "tool_call_id")]
        column, value = next(((column, message[key]) for key, column in keys if message.get(key)), ("id", None))
        lookup = f"SELECT * FROM messages WHERE session_id = ? AND active = 1 AND {column} = ? ORDER BY id DESC LIMIT 1"
        row = self._db._read_one(lookup, (session_id, value))
        holds = row is not None and self._db._decode_content(row["content"]) == message["content"]
        return str(_host.borrow("snapshot")(row)) if holds else None


class PersistenceStorage(Storage):
    """For releases after 0.22, which rewrite rows in place themselves. Read-only if another process is the writer."""

    def __init__(self, path: Path, persistence: Any) -> None:
        super().__init__(path, read_only=persistence.read_only)
        self._persistence = persistence

    def _column(self, session_id: str, name: str) -> Any:
        return getattr(self._persistence.sessions.get(session_id), name, None)

    def commit(self, session_id: str, changes: list[Change], patch: Mapping[str, Any]) -> list[str | None]:
        rows = [_row_change(change) for change in changes]
        try:
            done = self._persistence.messages.rewrite_pruned_rows(session_id, rows, model_config_patch=patch or None)
        except Exception as error:
            for kind in type(error).__mro__:
                if ours := _HERMES_ERRORS.get(kind.__name__):
                    raise ours(str(error)) from error
            raise
        return list(done.snapshots)


def _row_change(change: Change) -> Any:
    original = change.original
    if original.get("_absorbed_row_ids"):
        raise PruneRowUnresolvedError("a message stands for several rows")
    held = _host.borrow("held_message")(
        role=original["role"],
        content=original["content"],
        tool_call_id=original.get("tool_call_id"),
        row_id=original.get("_row_id"),
        persisted=True,
        db_row_snapshot=change.held.get("_db_row_snapshot"),
    )
    new_message = _host.borrow("new_message")
    return _host.borrow("row_change")(held, new_message(change.edited()), new_message(change.held | original))


def bound_to(session_db: Any, persistence: Any) -> Storage | None:
    """The storage for an agent's session, or None if it has no store or its store is not a file."""
    if persistence is not None:
        path = _host.borrow("location")(persistence.scope)
        return PersistenceStorage(Path(path), persistence) if path else None
    return SessionDbStorage(session_db) if getattr(session_db, "db_path", None) else None


def _own_lease_holder() -> str:
    """The prefix of the holder name in this agent's turn lease. It identifies this process, not the child."""
    with suppress(OSError):
        return f"pid={os.getpid()}:pidns={os.stat('/proc/self/ns/pid').st_ino}"
    return f"pid={os.getpid()}"


def twice(call: Callable[[], _T]) -> _T:
    """Retries once if the child process died. The call must be safe to repeat, as `rewrite_pruned_rows` is."""
    try:
        return call()
    except ChildDiedError:
        return call()
