"""One exception for each kind of failure that a caller can act on."""

from collections.abc import Mapping
from typing import Any


class SecateurError(Exception):
    """Any failure. `kind` names its class as in the RPC protocol, and `hint` says what to do next."""

    kind = "io"

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.args[0]} ({self.hint})" if self.hint else str(self.args[0])


class NotFoundError(SecateurError, LookupError):
    """No such store, session, message or handle."""

    kind = "not_found"


class AlreadyExistsError(SecateurError):
    """The id or title is taken."""

    kind = "already_exists"


class InvalidInputError(SecateurError, ValueError):
    """An argument is malformed."""

    kind = "invalid_input"


class LimitExceededError(InvalidInputError):
    """An argument is too large or too deeply nested."""

    kind = "limit_exceeded"


class BusyError(SecateurError):
    """Another connection kept the store locked for a minute."""

    kind = "busy"


class LeasedError(SecateurError):
    """Another agent is working on the session."""

    kind = "leased"


class SessionClosedError(SecateurError):
    """The session ended in a compaction and continues under another id."""

    kind = "session_closed"


class PruneRowUnresolvedError(SecateurError):
    """A message cannot be matched to exactly one row, for the reason in `refusal`. Nothing was written."""

    kind = "unresolved"
    refusal: str | None = None


class PruneRowStaleError(PruneRowUnresolvedError):
    """A row changed after it was read. Reload and plan again: `archive_and_compact` would undo the other edit."""

    kind = "stale"


class OverBudgetError(SecateurError):
    """What a transcript must keep is larger than the budget. The message names it. Nothing was written."""

    kind = "over_budget"


class ConflictError(SecateurError):
    """An append was to follow a message that is no longer the last. Nothing was written."""

    kind = "conflict"


class UnavailableError(SecateurError):
    """The server cannot be reached. If a write may have been committed all the same, the message says so."""

    kind = "unavailable"


class ChildDiedError(SecateurError):
    """The child process ended before it replied. The call took effect wholly or not at all."""

    kind = "child_died"


_SPECIFIC: list[type[SecateurError]] = [*SecateurError.__subclasses__(), LimitExceededError, PruneRowStaleError]
_CLASSES = {error.kind: error for error in _SPECIFIC} | {"invalid_params": InvalidInputError}


def from_reply(fault: Mapping[str, Any]) -> SecateurError:
    data = fault["data"]
    error = _CLASSES.get(data["kind"], SecateurError)(fault["message"], data["hint"])
    error.kind = data["kind"]
    if isinstance(error, PruneRowUnresolvedError):
        error.refusal = data["refusal"]
    return error
