"""A session store for LLM agents that shortens a transcript by rewriting only changed rows, and keeps the originals.

The store is a Hermes Agent `state.db`, or a PostgreSQL database. This package loads no driver: each `Store` or
`AsyncStore` talks to a `secateur rpc` child process.
"""

from ._async_store import AsyncStore
from ._errors import (
    AlreadyExistsError,
    BusyError,
    ChildDiedError,
    ConflictError,
    InvalidInputError,
    LeasedError,
    LimitExceededError,
    NotFoundError,
    OverBudgetError,
    PruneRowStaleError,
    PruneRowUnresolvedError,
    SecateurError,
    SessionClosedError,
    UnavailableError,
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
    RecalledPage,
    RestoreReport,
    SessionEntry,
    SessionInfo,
    Trace,
)
from .tools import AsyncTools, Tools

__all__ = [
    "AlreadyExistsError",
    "AsyncStore",
    "AsyncTools",
    "BusyError",
    "CachePrices",
    "ChildDiedError",
    "ConflictError",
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
    "RecalledPage",
    "RestoreReport",
    "SecateurError",
    "SessionClosedError",
    "SessionEntry",
    "SessionInfo",
    "Store",
    "Tools",
    "Trace",
    "UnavailableError",
]
