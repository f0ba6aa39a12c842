"""`SecateurSession`, which implements the OpenAI Agents SDK's session interface."""

import asyncio
import os
import sys
import tempfile
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from agents import FunctionTool, SessionSettings, TResponseInputItem
from agents.memory import SessionABC
from agents.run import CallModelData, ModelInputData

from .. import _recall_tool
from .._adapters.settings import Conversation, Settings, owner_in
from .._async_store import AsyncStore, shared_async_store
from .._calls import Call, logger
from .._errors import InvalidInputError, NotFoundError, SecateurError
from .._store import Store, shared_store
from .._types import Message, Policy, Summarize
from . import _compaction, _copies
from ._filter import InputFilter
from ._items import Item, from_message, items_of, outputs_of, to_message, with_outputs

_T = TypeVar("_T")

# A compaction goes through a subclass's own `clear_session`, which must then archive.
_being_compacted: ContextVar[object] = ContextVar("secateur_being_compacted", default=None)


class _Snapshot(NamedTuple):
    """The fields that the SDK's compaction reads."""

    items: list[Item]
    complete: bool
    replace_suffix: Callable[[int, list[Item]], Awaitable[bool]]


class SecateurSession(SessionABC):
    """A conversation in a Hermes `state.db` or in PostgreSQL. Items come back exactly as they were given.

    With a `prune` policy, old and bulky tool outputs come back as one-line stubs instead. With a `budget`, the
    transcript stays within that many tokens; `summarize` is as in `Store.fit`. Give the run `input_filter`, and the
    agent a recall tool. With an `owner`, another user's session is refused. With no `db_path`, the store is a temporary
    file that goes with the session.
    """

    def __init__(
        self,
        session_id: str,
        db_path: str | os.PathLike[str] = ":memory:",
        *,
        prune: Policy | None = None,
        budget: int | None = None,
        summarize: Summarize | None = None,
        owner: str | None = None,
        session_settings: SessionSettings | dict[str, Any] | None = None,
    ) -> None:
        self.session_id, self.db_path, self._owner = session_id, db_path, owner_in(owner, None)
        self.session_settings = _session_settings(session_settings)
        self._scratch = tempfile.TemporaryDirectory(prefix="secateur-") if str(db_path) == ":memory:" else None
        path = Path(self._scratch.name, "state.db") if self._scratch else db_path
        store = shared_store(path, create=True)
        self._settings = Settings(store, "openai-agents", prune, budget, summarize)
        self._address = store._child.store
        self._clients: tuple[Store, AsyncStore] | None = store, shared_async_store(path)
        self._filter = InputFilter()
        # The tool outputs by call id: as they were last read or filtered, and as the model has them in this run.
        self._outputs_read: dict[str, Any] = {}
        self._outputs_sent: dict[str, Any] = {}

    @property
    def store(self) -> Store:
        """The store, for `search` and the like. Other sessions share it, so do not close it."""
        return self._open_clients()[0]

    def close(self) -> None:
        """Releases the store. Its child processes end when the last session that uses it is closed."""
        if self._scratch and self._clients:
            self._clients[0].close()
            self._clients[1]._child.close_now()
            self._scratch.cleanup()
        self._clients = None

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        # From SDK 0.28 on, the runner can be told of a limit, and then drops the outputs whose calls it has cut off.
        if hasattr(self, "_take_history_window") and (window := self._take_history_window()):
            window.limit = limit
        last = None if limit is None or limit < 0 else limit
        messages = await self._read(last)
        _copies.remember(messages, _copies.Source(self._address.name, self.session_id))
        items = items_of(messages)
        wanted = items[-last:] if last else items
        if self._settings.shortens:
            self._outputs_read, self._filter.read = outputs_of(items), list(wanted)
        return cast(list[TResponseInputItem], wanted)

    _windowed_get_items = get_items

    async def get_full_history(self) -> list[TResponseInputItem]:
        """Every item once, in order: compacted ones too, with outputs in full."""
        conversation = self._conversation
        messages = await self._if_stored(conversation.calls.full_history(conversation.id), or_frozen=True)
        return cast(list[TResponseInputItem], items_of(messages or []))

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        messages = [to_message(cast(Item, item)) for item in items]
        conversation, client = self._conversation, self._open_clients()[1]
        if not messages:
            return
        if self._settings.shortens:
            if any(message["role"] == "user" for message in messages):
                self._outputs_sent = self._outputs_read
            self._outputs_sent = self._outputs_sent | outputs_of(cast(list[Item], items))
        # Before a request, the filter fits the transcript, and knows what else that request has.
        fits = not self._filter.was_used or messages[-1]["role"] == "assistant"
        await _settled(client._run(_add(conversation, messages, fits)))

    async def pop_item(self) -> TResponseInputItem | None:
        """Withdraws the last item. Its row stays in the store, hidden from search."""
        return cast(TResponseInputItem | None, await _settled(self._if_stored(_pop(self._conversation))))

    async def clear_session(self) -> None:
        """Deletes the session with all of its rows, the originals of pruned outputs too."""
        if _being_compacted.get() is self:
            await _settled(self._run(_compaction.replace_all(self._conversation, [])))
        else:
            await _settled(self._if_stored(self._conversation.calls.delete_session(self.session_id), or_frozen=True))

    def recall_tool(self) -> FunctionTool:
        """A tool that lets the model read a stub's original in this session, one page at a time."""

        async def recall(_context: object, arguments: str) -> str:
            return (await self._run(self._conversation.answer(_recall_tool.NAME, arguments, images=False)))[0]

        schema = _recall_tool.parameters()
        return FunctionTool(_recall_tool.NAME, _recall_tool.DESCRIPTION, schema, recall, strict_json_schema=False)

    async def input_filter(self, data: CallModelData[Any]) -> ModelInputData:
        """For `RunConfig(call_model_input_filter=...)`: makes stubs and summaries take effect during the current run.

        Without it they take effect in the next run, as the runner reads the session only when it starts.
        """
        items, instructions = cast(list[Item], data.model_data.input), data.model_data.instructions
        with suppress(NotFoundError):
            items = await self._run(self._filter.shorten(self._conversation, items, instructions))
        self._outputs_read = self._outputs_sent = outputs_of(items)
        return ModelInputData(cast(list[TResponseInputItem], items), instructions)

    async def _get_compaction_snapshot(
        self, limit: int, *, prune_prefix: Callable[[Any], bool] | None = None
    ) -> _Snapshot | None:
        """The SDK compacts only items that equal those in its latest request, so later stubs are left out."""
        rows = await self._read(limit + 1, row_ids=True)
        if self._is_customized() or not all(len(from_message(row)) == 1 for row in rows):
            return None
        complete, rows = len(rows) <= limit, rows[-limit:]

        async def replace_suffix(start: int, output: list[Item]) -> bool:
            commit = _compaction.replace_suffix(self._conversation, rows[start:], output, prune_prefix)
            return await _settled(self._run(commit))

        return _Snapshot(with_outputs(items_of(rows), self._outputs_sent), complete, replace_suffix)

    async def _atomic_replace_items(self, items: list[TResponseInputItem]) -> bool:
        """Always True, since the SDK would otherwise fall back to `clear_session`."""
        if not self._is_customized():
            await _settled(self._run(_compaction.replace_all(self._conversation, cast(list[Item], items))))
            return True
        previous, token = await self.get_items(sys.maxsize), _being_compacted.set(self)
        try:
            await self.clear_session()
            await self.add_items(items)
        except BaseException:
            await self.clear_session()
            await self.add_items(previous)
            raise
        finally:
            _being_compacted.reset(token)
        return True

    def _is_customized(self) -> bool:
        """Whether a subclass may change the items or keep records of its own, so that no write may go around it."""
        methods = ("add_items", "get_items", "clear_session")
        return any(getattr(type(self), name) is not getattr(SecateurSession, name) for name in methods)

    def _open_clients(self) -> tuple[Store, AsyncStore]:
        if self._clients is None:
            raise _ClosedError(f"this {type(self).__name__} is closed", f"make a new one for {self.session_id!r}")
        return self._clients

    @property
    def _conversation(self) -> Conversation:
        return Conversation(self._open_clients()[1]._calls, self._settings, self.session_id, self._owner)

    async def _run(self, step: Call[_T]) -> _T:
        return await self._open_clients()[1]._run(step)

    async def _if_stored(self, step: Call[_T], *, or_frozen: bool = False) -> _T | None:
        """A missing session is just empty, as the first item creates it. A missing store is an error."""
        try:
            if self._owner is not None:
                await self._run(self._conversation.require_owner(or_frozen))
            return await self._run(step)
        except NotFoundError:
            if self._address.file and not self._address.file.exists():
                raise
            return None

    async def _read(self, last: int | None, *, row_ids: bool = False) -> list[Message]:
        return (
            await self._if_stored(self._conversation.calls.messages(self.session_id, last=last, row_ids=row_ids)) or []
        )


class _ClosedError(SecateurError, RuntimeError):
    """A `RuntimeError` too, as that is what the SDK's own sessions raise."""


def _session_settings(given: SessionSettings | dict[str, Any] | None) -> SessionSettings:
    if given is None or isinstance(given, SessionSettings):
        return given or SessionSettings()
    if not isinstance(given, dict):
        raise InvalidInputError(f"`session_settings` is {type(given).__name__}", "give a dict or SessionSettings")
    # The constructor would ignore an unknown key.
    return SessionSettings().resolve(given)


def _add(conversation: Conversation, messages: list[Message], fits: bool) -> Call[None]:
    source = _copies.source_of(messages)
    versions = [[message] for message in messages]
    if source:
        versions = yield lambda: _copies.versions_in(source, messages, conversation.owner)
    originals = [its[0] for its in versions]
    if conversation.owner is not None:
        yield from conversation.open()
    try:
        ids = yield from conversation.calls.append_batch(conversation.id, originals)
    except NotFoundError:
        yield from conversation.open()
        ids = yield from conversation.calls.append_batch(conversation.id, originals)
    try:
        yield from _copies.shorten_again(conversation, ids, versions)
        if any(message["role"] == "tool" for message in messages):
            yield from conversation.prune()
        if fits:
            yield from conversation.fit([])
    except SecateurError as error:
        logger.warning("the items were stored, but session %r was not shortened: %s", conversation.id, error)


def _pop(conversation: Conversation) -> Call[Item | None]:
    while message := (yield from conversation.calls.pop(conversation.id)):
        if items := from_message(message):
            if items[:-1]:
                yield from conversation.calls.append_batch(conversation.id, map(to_message, items[:-1]))
            return items[-1]
    return None


async def _settled(write: Coroutine[Any, Any, _T]) -> _T:
    """If cancelled, it waits for the write to finish before it raises."""
    task = asyncio.create_task(write)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        while not task.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        raise
