"""`SecateurSession`, which implements the OpenAI Agents SDK's session interface."""

import asyncio
import json
import logging
import os
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from agents import FunctionTool, SessionSettings, TResponseInputItem
from agents.memory import SessionABC
from agents.run import CallModelData, ModelInputData

from .. import _recall_tool
from .._errors import AlreadyExistsError, NotFoundError, SecateurError
from .._store import Store, shared_store
from .._types import Message, Policy
from ._items import Item, from_message, has_stub, to_message

_T = TypeVar("_T")

logger = logging.getLogger("secateur")


class SecateurSession(SessionABC):
    """A conversation in a Hermes `state.db`. Items come back exactly as they were given.

    With a `prune` policy, old and bulky tool outputs come back as one-line stubs instead. Give the agent
    `recall_tool()` to read them again. With no `db_path`, the store is a temporary file that goes with the session.
    """

    def __init__(
        self,
        session_id: str,
        db_path: str | os.PathLike[str] = ":memory:",
        *,
        prune: Policy | None = None,
        session_settings: SessionSettings | dict[str, Any] | None = None,
    ) -> None:
        self.session_id, self.db_path, self._policy = session_id, db_path, prune
        settings = session_settings or {}
        self.session_settings = SessionSettings(**settings) if isinstance(settings, dict) else settings
        self._scratch = tempfile.TemporaryDirectory(prefix="secateur-") if str(db_path) == ":memory:" else None
        path = Path(self._scratch.name, "state.db") if self._scratch else db_path
        self._store: Store | None = shared_store(path, create=True)
        if prune is not None:
            # Validate the policy now. Later prune errors are only logged, so that they do not fail the append.
            self._store.plan([], prune)

    @property
    def store(self) -> Store:
        """The store, for `search` and the like. Other sessions share it, so do not close it."""
        if self._store is None:
            raise SecateurError(f"session {self.session_id!r} is closed", "make a new SecateurSession")
        return self._store

    def close(self) -> None:
        """Releases the store. Its child process ends when the last session that uses it is closed."""
        if self._scratch and self._store:
            self._store.close()
            self._scratch.cleanup()
        self._store = None

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        last = None if limit is None or limit < 0 else limit
        return cast(list[TResponseInputItem], await asyncio.to_thread(self._read, last))

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        messages = [to_message(cast(Item, item)) for item in items]
        store = self.store
        if messages:
            await _settled(lambda: self._add(store, messages))

    async def pop_item(self) -> TResponseInputItem | None:
        """Withdraws the last item. Its row stays in the store, hidden from search."""
        return cast(TResponseInputItem | None, await _settled(self._pop))

    async def clear_session(self) -> None:
        """Deletes the session with all of its rows, the originals of pruned outputs too."""
        with suppress(NotFoundError):
            await _settled(lambda: self.store.delete_session(self.session_id))

    def recall_tool(self) -> FunctionTool:
        """A tool that lets the model read a stub's original, one page at a time."""

        async def recall(_context: object, arguments: str) -> str:
            parsed = None
            with suppress(ValueError):
                parsed = json.loads(arguments)
            return await asyncio.to_thread(_recall_tool.answer, self.store, self.session_id, parsed, self._policy or {})

        schema = _recall_tool.parameters()
        return FunctionTool(_recall_tool.NAME, _recall_tool.DESCRIPTION, schema, recall, strict_json_schema=False)

    async def input_filter(self, data: CallModelData[Any]) -> ModelInputData:
        """For `RunConfig(call_model_input_filter=...)`: makes new stubs take effect during the current run.

        Without it they take effect in the next run, as the runner reads the session only when it starts.
        """
        items = cast(list[Item], data.model_data.input)
        stored, sent = _outputs(await asyncio.to_thread(self._read, None)), _outputs(items)
        stubs = {call: item["output"] for call, item in stored.items() if has_stub(item["output"])}
        pruned = {id(item): stubs[call] for call, item in sent.items() if call in stubs}
        items = [item | {"output": pruned[id(item)]} if id(item) in pruned else item for item in items]
        return ModelInputData(cast(list[TResponseInputItem], items), data.model_data.instructions)

    def _read(self, last: int | None) -> list[Item]:
        try:
            messages = self.store.messages(self.session_id, last=last)
        except NotFoundError:
            # A missing session is just empty, as the first item creates it. A missing store is an error.
            if not self.store.path.exists():
                raise
            return []
        items = [item for message in messages for item in from_message(message)]
        return items[-last:] if last else items

    def _add(self, store: Store, messages: list[Message]) -> None:
        try:
            store.append_batch(self.session_id, messages)
        except NotFoundError:
            with suppress(AlreadyExistsError):
                store.create_session(self.session_id, source="openai-agents")
            store.append_batch(self.session_id, messages)
        if self._policy is not None and any(message["role"] == "tool" for message in messages):
            try:
                store.prune(self.session_id, self._policy)
            except SecateurError as error:
                logger.warning("the items were stored, but session %r was not pruned: %s", self.session_id, error)

    def _pop(self) -> Item | None:
        with suppress(NotFoundError):
            while message := self.store.pop(self.session_id):
                if items := from_message(message):
                    if items[:-1]:
                        self.store.append_batch(self.session_id, map(to_message, items[:-1]))
                    return items[-1]
        return None


def _outputs(items: list[Item]) -> dict[str, Item]:
    """Tool outputs by call id, leaving out any id that several outputs share."""
    outputs = [item for item in items if "output" in item and isinstance(item.get("call_id"), str)]
    uses = Counter(item["call_id"] for item in outputs)
    return {item["call_id"]: item for item in outputs if uses[item["call_id"]] == 1}


async def _settled(write: Callable[[], _T]) -> _T:
    """Runs a write on a thread. If cancelled, it waits for the write to finish before it raises."""
    future = asyncio.get_running_loop().run_in_executor(None, write)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        while not future.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        raise
