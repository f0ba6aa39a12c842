"""The types of settings and results. All are plain dicts, with the fields of the RPC protocol."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypedDict

Message = dict[str, Any]
"""An OpenAI chat message or Responses item, or an Anthropic message. It comes back as it was given."""

Summarize = Callable[[str], str | Awaitable[str]]
"""The caller's model: it gets a prompt, and returns prose. Only an `AsyncStore` awaits it."""


class CachePrices(TypedDict, total=False):
    """What a provider charges for a prompt token, as a multiple of its plain input price."""

    read: float
    """A token that is in the cache. By default 0.1."""
    write: float
    """Any other token. By default 1.25."""


class Policy(TypedDict, total=False):
    """When to prune and what to protect. The defaults are Hermes's, but with pruning on."""

    strategy: Literal["threshold", "cost"]
    """`cost` decides by `prices`, and ignores the next three settings. By default `threshold`."""
    prune_tokens: int
    """The prompt size from which to prune; 0 turns the prune off. By default 48000."""
    min_result_chars: int
    """Only longer results are summarised. By default 8000."""
    min_reclaim_tokens: int
    """A prune that would save less is skipped. By default 4096."""
    protect_first_n: int
    """Leading messages that stay as they are. By default 3."""
    protect_last_n: int
    """Trailing messages that are not summarised. By default 20."""
    context_window: int | None
    """The model's window, less what is reserved for its output."""
    compaction_threshold: int | None
    """The prompt size at which the host compacts. From there on, a prune does not wait for the transcript to regrow."""
    prices: CachePrices
    cache: Literal["prefix", "breakpoint"]
    """`breakpoint` is for Anthropic, unless you mark each report's `cache_breakpoint`. By default `prefix`."""


class Edit(TypedDict):
    """The new body for the message at a position, the handle in it, and the whole new `message`."""

    index: int
    content: Any
    handle: str
    message: Message


class PrunePlan(TypedDict):
    """What a prune would change, or the `reason` why it would change nothing."""

    edits: list[Edit]
    reason: str | None
    tokens_before: int
    tokens_after: int
    rearm_tokens: int | None
    over_window: bool


class PruneReport(TypedDict):
    """How many results became stubs and at which positions, or the `reason` why none did."""

    edits: int
    edited: list[int]
    tokens_before: int
    tokens_after: int
    commit: Literal["in-place", "full"] | None
    reason: str | None
    over_window: bool
    """Whether the prompt is still larger than the policy's `context_window`."""
    cache_breakpoint: int | None
    """The position of the last unchanged message. With Anthropic, give it a `cache_control` in the next request."""


class FitReport(TypedDict):
    """How many results were shortened, and how many messages were folded into a summary."""

    tokens_before: int
    tokens_after: int
    edits: int
    compacted: bool
    folded: int
    summarized: bool
    """Whether the summary has new prose from `summarize`."""
    moved: list[list[int]]
    """The old and the new id of each row that had to move behind the summary."""
    cache_breakpoint: int | None
    """As in `PruneReport`."""


class RestoreReport(TypedDict):
    """How many results were restored, and the handles whose originals are missing."""

    restored: int
    missing: list[str]


class Page(TypedDict):
    """A part of a long body. `next_offset` is None on the last."""

    content: str
    next_offset: int | None
    total_chars: int


class RecalledPage(Page, total=False):
    images: list[str]
    """Their URLs, if they were asked for."""


class Hit(TypedDict):
    """A message that matches a search. The `handle` of a tool result recalls its whole body."""

    session_id: str
    message_id: int
    role: str
    snippet: str
    timestamp: float | None
    live: bool
    handle: str | None
    title: str | None
    in_title: bool
    missing_terms: list[str]


class _Session(TypedDict):
    id: str
    source: str
    model: str | None
    title: str | None
    parent_id: str | None
    started_at: float | None
    ended_at: float | None
    end_reason: str | None
    message_count: int


class SessionInfo(_Session):
    """A session's own row. Times are Unix seconds."""

    tool_call_count: int
    model_config: dict[str, Any]
    owner: str | None


class SessionEntry(_Session):
    """A session in a list."""

    preview: str
    workspace: str | None
    last_active: float | None
    ended: bool
    archived: bool
    pinned: bool


class Trace(TypedDict):
    """A place that may still hold the text of a deleted session."""

    kind: str
    path: str
    message: str
