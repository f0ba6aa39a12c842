"""The context engine: Hermes's own compactor, with our prune and a `recall` tool."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from agent.context_compressor import ContextCompressor

from .. import _recall_tool
from .._errors import BusyError, ChildDiedError, LeasedError, PruneRowStaleError, PruneRowUnresolvedError, SecateurError
from .._store import Store, shared_store
from .._types import Message, Policy
from . import _host
from ._messages import Change, for_planning

_REARM_KEY = "_proactive_prune_rearm_tokens"
_T = TypeVar("_T")

logger = logging.getLogger("secateur")
_warned: set[tuple[str, str]] = set()


class SecateurEngine(ContextCompressor):  # type: ignore[misc]
    """One agent's engine. `_session_db` and `_session_id` are read at each call, as Hermes changes them."""

    def __init__(self, own_settings: Policy | None = None, **arguments: Any) -> None:
        super().__init__(**arguments)
        _host.require_engine(self)
        self._own_settings = own_settings or Policy()
        self._store: Store | None = None
        # Results whose rows someone else has changed. Hermes will not reload them, so they would stop every prune.
        self._stale: set[object] = set()

    @property
    def name(self) -> str:
        return "secateur"

    def clone_for_agent(self) -> "SecateurEngine":
        _host.require_functions()
        return SecateurEngine(_host.own_settings(), **_host.engine_arguments())

    def bind_session_state(self, session_db: Any = None, session_id: str = "") -> None:
        super().bind_session_state(session_db, session_id)
        self._stale = set()

    def get_tool_schemas(self) -> list[dict[str, Any]]:
        parameters = _recall_tool.parameters()
        return [{"name": _recall_tool.NAME, "description": _recall_tool.DESCRIPTION, "parameters": parameters}]

    def handle_tool_call(self, name: str, args: dict[str, Any], **kwargs: Any) -> str:
        if name != _recall_tool.NAME:
            return str(super().handle_tool_call(name, args, **kwargs))
        if not self._has_store():
            return _recall_tool.refusal("this agent has no session store, so it cannot recall anything")
        try:
            return _recall_tool.answer(self._open_store(), self._session_id, args, self._policy([]))
        except SecateurError as error:
            return _recall_tool.refusal(str(error))

    def prune_tool_results_only(
        self, messages: list[Message], current_tokens: int | None = None
    ) -> tuple[list[Message], int]:
        """A new list and the number of edits, or the same list and 0. Hermes would swallow an exception."""
        if not self._has_store():
            # A handle would lead nowhere. Hermes's own prune writes nothing here, and its stubs promise nothing.
            return self._hermes_prune(messages, current_tokens)
        if not self._is_due(current_tokens):
            return messages, 0
        try:
            return self._prune_in_place(messages, current_tokens)
        except (BusyError, LeasedError, PruneRowStaleError) as error:
            _warn_once("a prune was put off", error)
            return messages, 0
        except PruneRowUnresolvedError as error:
            logger.info("committing this prune through Hermes's full writer: %s", error)
        except Exception as error:
            _warn_once("cannot prune in place, so Hermes's own prune takes over and copies the transcript", error)
        return self._hermes_prune(messages, current_tokens)

    def _hermes_prune(self, messages: list[Message], current_tokens: int | None) -> tuple[list[Message], int]:
        pruned, count = super().prune_tool_results_only(messages, current_tokens)
        return pruned, count

    def _has_store(self) -> bool:
        return self._session_db is not None and bool(self._session_id)

    def _open_store(self) -> Store:
        self._store = shared_store(self._session_db.db_path, create=False)
        return self._store

    def _is_due(self, current_tokens: int | None) -> bool:
        """The planner's first gates, asked here so that a short session starts no child."""
        trigger: int = self.proactive_prune_tokens
        over_trigger = trigger > 0 and (current_tokens is None or current_tokens >= trigger)
        return over_trigger or self._own_settings.get("strategy") == "cost"

    def _policy(self, messages: list[Message]) -> Policy:
        return {
            **self._own_settings,
            "prune_tokens": self.proactive_prune_tokens,
            "min_result_chars": self.proactive_prune_min_result_chars,
            "min_reclaim_tokens": self.proactive_prune_min_reclaim_tokens,
            "protect_first_n": self._effective_protect_first_n(messages),
            "protect_last_n": max(self.protect_last_n, 0),
            "context_window": max(self.context_length - (self.max_tokens or 0), 0) or self.context_length,
            "compaction_threshold": self.threshold_tokens or None,
        }

    def _prune_in_place(self, messages: list[Message], current_tokens: int | None) -> tuple[list[Message], int]:
        store = self._open_store()
        light = [for_planning(at, message, editable=self._may_edit(message)) for at, message in enumerate(messages)]
        size = self.proactive_prune_tokens if current_tokens is None else max(int(current_tokens), 0)
        policy, mark = self._policy(messages), max(getattr(self, _REARM_KEY), 0)
        plan = _twice(lambda: store.plan(light, policy, current_tokens=size, rearm_tokens=mark))
        changes = [Change.of(store, self._session_id, messages[edit["index"]], edit) for edit in plan["edits"]]
        if not changes:
            return messages, 0
        try:
            self._commit(store, changes, plan["rearm_tokens"])
        except ChildDiedError as error:
            # The rows may hold the stubs already, in which case the next prune finds them done.
            _warn_once("a prune was put off", error)
            return messages, 0
        pruned = list(messages)
        for change in changes:
            pruned[change.index] = self._edited(messages[change.index], change)
        logger.info("pruned %d results: %d -> %d tokens", len(changes), plan["tokens_before"], plan["tokens_after"])
        return pruned, len(changes)

    def _may_edit(self, message: Message) -> bool:
        return bool(message.get("_db_persisted")) and _identity(message) not in self._stale

    def _commit(self, store: Store, changes: list[Change], rearm_tokens: int | None) -> None:
        pairs = [(change.original, change.replacement) for change in changes]
        patch = {} if rearm_tokens is None else {_REARM_KEY: rearm_tokens}
        holder = _own_lease_holder()
        try:
            _twice(
                lambda: store.rewrite_pruned_rows(
                    self._session_id, pairs, model_config_patch=patch, lease_holder=holder
                )
            )
        except PruneRowStaleError:
            originals = [change.original for change in changes]
            changed = [original for original in originals if not self._snapshot(original)]
            self._stale.update(map(_identity, changed or originals))
            raise
        if rearm_tokens is not None:
            setattr(self, _REARM_KEY, rearm_tokens)

    def _edited(self, message: Message, change: Change) -> Message:
        """Every other key stays, or Hermes would append the message again."""
        edited = message | {"content": change.replacement["content"]}
        edited.pop("api_content", None)
        # Hermes writes a later edit of its own only if this digest is that of the row.
        if snapshot := self._snapshot(change.replacement):
            edited["_db_row_snapshot"] = snapshot
        return edited

    def _snapshot(self, message: Message) -> str | None:
        return _host.snapshot_if_holding(self._session_db, self._session_id, message)


def _identity(message: Message) -> object:
    return message.get("message_uid") or message.get("tool_call_id")


def _own_lease_holder() -> str:
    """How the agent's turn lease begins. It names this process, not the child."""
    with suppress(OSError):
        return f"pid={os.getpid()}:pidns={os.stat('/proc/self/ns/pid').st_ino}"
    return f"pid={os.getpid()}"


def _twice(call: Callable[[], _T]) -> _T:
    """For a call that can safely be repeated. A commit whose reply was lost then finds its rows done."""
    try:
        return call()
    except ChildDiedError:
        return call()


def _warn_once(what: str, error: Exception) -> None:
    cause = error.kind if isinstance(error, SecateurError) else type(error).__name__
    level = logging.DEBUG if (what, cause) in _warned else logging.WARNING
    _warned.add((what, cause))
    logger.log(level, "%s: %s", what, error)
