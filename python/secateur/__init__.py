"""A session store for LLM agents that shortens a transcript by rewriting only changed rows, and keeps the originals.

The store is a Hermes Agent `state.db`. This package does not load SQLite: each `Store` talks to a `secateur rpc` child
process.
"""

from ._errors import (
    AlreadyExistsError,
    BusyError,
    ChildDiedError,
    InvalidInputError,
    LeasedError,
    LimitExceededError,
    NotFoundError,
    OverBudgetError,
    PruneRowStaleError,
    PruneRowUnresolvedError,
    SecateurError,
    SessionClosedError,
)
from ._store import Store
from ._types import (
    CachePrices,
    Edit,
    FitReport,
    Hit,
    Message,
    Page,
    Policy,
    PrunePlan,
    PruneReport,
    RestoreReport,
    SessionEntry,
    SessionInfo,
    Trace,
)
from .tools import Tools

__all__ = [
    "AlreadyExistsError",
    "BusyError",
    "CachePrices",
    "ChildDiedError",
    "Edit",
    "FitReport",
    "Hit",
    "InvalidInputError",
    "LeasedError",
    "LimitExceededError",
    "Message",
    "NotFoundError",
    "OverBudgetError",
    "Page",
    "Policy",
    "PrunePlan",
    "PruneReport",
    "PruneRowStaleError",
    "PruneRowUnresolvedError",
    "RestoreReport",
    "SecateurError",
    "SessionClosedError",
    "SessionEntry",
    "SessionInfo",
    "Store",
    "Tools",
    "Trace",
]
