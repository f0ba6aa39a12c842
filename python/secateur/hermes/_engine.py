"""The context engine: Hermes's own compactor, with our prune and our tools."""

import logging
from pathlib import Path
from typing import Any

from agent.context_compressor import ContextCompressor

from .. import _recall_tool
from .._errors import BusyError, ChildDiedError, LeasedError, PruneRowStaleError, PruneRowUnresolvedError, SecateurError
from .._types import Message, Policy
from . import _frozen_tool, _host, _settings
from ._messages import Change, for_planning
from ._storage import Storage, bound_to, twice

_REARM_KEY = "_proactive_prune_rearm_tokens"
_COLD_SUFFIX = ".cold"

logger = logging.getLogger("secateur")
_warned: set[tuple[str, str]] = set()


class SecateurEngine(ContextCompressor):  # type: ignore[misc]
    """One agent's context engine. `_session_id` is read on each call, since Hermes changes it.

    The inherited `proactive_prune_tokens` is left as the user set it: it turns on Hermes's own prune, which copies the
    transcript, and the TUI resets it from the config before each turn.
    """

    def __init__(self, own_settings: _settings.Settings, **arguments: Any) -> None:
        self._own_settings = own_settings
        self._storage: Storage | None = None
        # Results to skip because their rows have changed or cannot be found. They would make every prune fail.
        self._spared: set[object] = set()
        self._has_originals = False
        super().__init__(**arguments)
        _host.require_engine(self)

    @property
    def name(self) -> str:
        return "secateur"

    def clone_for_agent(self) -> "SecateurEngine":
        _host.require_functions(ContextCompressor)
        return SecateurEngine(_settings.read(_host.config()), **_host.engine_arguments(ContextCompressor))

    def bind_session_state(self, session_db: Any = None, session_id: str = "", **more: Any) -> None:
        super().bind_session_state(session_db, session_id, **more)
        self._storage = bound_to(session_db, more.get("persistence")) if session_id else None
        if session_id and session_db is not None and not self._storage:
            _warn_once("cannot prune in place", SecateurError("Hermes does not say which file holds this session"))
        self._spared = set()
        self._has_originals = False
        self._adopt_originals()

    def get_tool_schemas(self) -> list[dict[str, Any]]:
        parameters = _recall_tool.parameters()
        recall = {"name": _recall_tool.NAME, "description": _recall_tool.DESCRIPTION, "parameters": parameters}
        # A tool costs tokens in every request, so this one is offered only once something is frozen.
        store = self._storage.path if self._storage else _host.home() / "state.db"
        return [recall, _frozen_tool.schema()] if Path(f"{store.resolve()}{_COLD_SUFFIX}").exists() else [recall]

    def handle_tool_call(self, name: str, args: dict[str, Any], **kwargs: Any) -> str:
        if name not in (_recall_tool.NAME, _frozen_tool.NAME):
            return str(super().handle_tool_call(name, args, **kwargs))
        if not self._storage:
            return _recall_tool.refusal("this agent has no session store, so it cannot recall anything")
        try:
            if name == _frozen_tool.NAME:
                return _frozen_tool.answer(self._storage.store, self._storage.user_of(self._session_id), args)
            return _recall_tool.answer(self._storage.store, self._session_id, args, self._policy([]))
        except SecateurError as error:
            return _recall_tool.refusal(str(error))

    def prune_tool_results_only(
        self, messages: list[Message], current_tokens: int | None = None, **more: Any
    ) -> tuple[list[Message], int]:
        """A new list and the number of edits, or the same list and 0. Errors are logged, as Hermes would hide them."""
        if not self._storage:
            # Without a store, our handles could not be recalled. Hermes's own stubs have none, so use its prune.
            return self._hermes_prune(messages, current_tokens, more)
        self._adopt_originals()
        if self._storage.read_only or not self._is_due(current_tokens):
            return messages, 0
        try:
            return self._prune_in_place(self._storage, messages, current_tokens)
        except (BusyError, LeasedError, PruneRowStaleError) as error:
            _warn_once("a prune was put off", error)
            return messages, 0
        except PruneRowUnresolvedError as error:
            logger.info("this prune cannot be written in place: %s", error)
        except Exception as error:
            takes_over = "Hermes's own prune takes over and copies the transcript"
            _warn_once(f"cannot prune in place, so {takes_over if self._may_copy() else 'nothing is pruned'}", error)
        return self._hermes_prune(messages, current_tokens, more)

    def _may_copy(self) -> bool:
        """Whether the user has turned on Hermes's own prune."""
        return self.proactive_prune_tokens > 0 and not self._own_settings.turned_prune_on

    def _hermes_prune(
        self, messages: list[Message], current_tokens: int | None, more: dict[str, Any]
    ) -> tuple[list[Message], int]:
        if not self._may_copy():
            return messages, 0
        pruned, count = super().prune_tool_results_only(messages, current_tokens, **more)
        return pruned, count

    def _adopt_originals(self) -> None:
        """Copies a branch's originals from its parent, so that recall still works if Hermes deletes the parent."""
        if self._has_originals or not self._storage or self._storage.read_only:
            return
        try:
            if self._storage.has_parent(self._session_id):
                self._storage.store.adopt_originals(self._session_id)
            self._has_originals = True
        except Exception as error:
            _warn_once("a branch does not have its own originals yet", error)

    def _trigger(self) -> int:
        own = self._own_settings.prune_tokens
        return int(self.proactive_prune_tokens) if own is None else own

    def _is_due(self, current_tokens: int | None) -> bool:
        """Repeats the planner's trigger check, so that a short session does not start a child process."""
        trigger = self._trigger()
        over_trigger = trigger > 0 and (current_tokens is None or current_tokens >= trigger)
        return over_trigger or self._own_settings.policy.get("strategy") == "cost"

    def _policy(self, messages: list[Message]) -> Policy:
        # Hermes protects the first messages only until the first compaction.
        still_protected = getattr(self, "_effective_protect_first_n", lambda _: self.protect_first_n)
        return {
            **self._own_settings.policy,
            "prune_tokens": self._trigger(),
            "min_result_chars": self.proactive_prune_min_result_chars,
            "min_reclaim_tokens": self.proactive_prune_min_reclaim_tokens,
            "protect_first_n": still_protected(messages),
            "protect_last_n": max(self.protect_last_n, 0),
            "context_window": max(self.context_length - (self.max_tokens or 0), 0) or self.context_length,
            "compaction_threshold": self.threshold_tokens or None,
        }

    def _prune_in_place(
        self, storage: Storage, messages: list[Message], current_tokens: int | None
    ) -> tuple[list[Message], int]:
        store = storage.store
        light = [for_planning(at, message, editable=self._may_edit(message)) for at, message in enumerate(messages)]
        size = self._trigger() if current_tokens is None else max(int(current_tokens), 0)
        policy = self._policy(messages)
        mark = max(getattr(self, _REARM_KEY), 0)
        plan = twice(lambda: store.plan(light, policy, current_tokens=size, rearm_tokens=mark))
        changes = [Change.of(store, self._session_id, messages[edit["index"]], edit) for edit in plan["edits"]]
        if not changes:
            return messages, 0
        try:
            snapshots = self._commit(storage, changes, plan["rearm_tokens"])
        except ChildDiedError as error:
            # The commit may have succeeded. If so, the next prune sees the stubs in the rows and skips them.
            _warn_once("a prune was put off", error)
            return messages, 0
        pruned = list(messages)
        for change, snapshot in zip(changes, snapshots, strict=True):
            # Update the digest: Hermes writes its own later edits only if it matches the stored row.
            pruned[change.index] = change.edited() | ({"_db_row_snapshot": snapshot} if snapshot else {})
        logger.info("pruned %d results: %d -> %d tokens", len(changes), plan["tokens_before"], plan["tokens_after"])
        return pruned, len(changes)

    def _may_edit(self, message: Message) -> bool:
        return bool(message.get("_db_persisted")) and _identity(message) not in self._spared

    def _commit(self, storage: Storage, changes: list[Change], rearm_tokens: int | None) -> list[str | None]:
        patch = {} if rearm_tokens is None else {_REARM_KEY: rearm_tokens}
        try:
            snapshots = storage.commit(self._session_id, changes, patch)
        except PruneRowUnresolvedError:
            refused = [change for change in changes if storage.refuses(self._session_id, change)]
            self._spared.update(_identity(change.original) for change in refused or changes)
            raise
        if rearm_tokens is not None:
            setattr(self, _REARM_KEY, rearm_tokens)
        return snapshots


def _identity(message: Message) -> object:
    return message.get("message_uid") or message.get("tool_call_id")


def _warn_once(what: str, error: Exception) -> None:
    cause = error.kind if isinstance(error, SecateurError) else type(error).__name__
    level = logging.DEBUG if (what, cause) in _warned else logging.WARNING
    _warned.add((what, cause))
    logger.log(level, "%s: %s", what, error)
