"""`AsyncStore`: the client for asyncio."""

import functools
import inspect
import os
import weakref
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from ._async_child import AsyncChild
from ._calls import Call, Calls, Request
from ._process import Address

_P = ParamSpec("_P")
_T = TypeVar("_T")


def _awaitable(
    call: Callable[Concatenate[Calls, _P], Call[_T]],
) -> Callable[Concatenate["AsyncStore", _P], Coroutine[Any, Any, _T]]:
    @functools.wraps(call)
    async def method(self: "AsyncStore", /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return await self._run(call(self._calls, *args, **kwargs))

    return method


class AsyncStore:
    """The methods of `Store`, as coroutines. It opens the store with `async with`, or else at the first call.

    Calls on different sessions run side by side, and those on one session in the order in which they began. A write
    that is cancelled takes effect wholly or not at all, and in any case before the next call on its session.
    """

    def __init__(self, path: str | os.PathLike[str], *, create: bool = True) -> None:
        self._child = AsyncChild(Address(path), create)
        self._calls = Calls(recognises_retries=False)

    @property
    def path(self) -> Path:
        """The file. A store on PostgreSQL has none."""
        return self._child.store.require_file()

    async def __aenter__(self) -> "AsyncStore":
        await self._child.call("version", "{}")
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Waits for the calls in progress, and ends the child process. The store cannot be used afterwards."""
        await self._child.close()

    release = _awaitable(Calls.release)
    create_session = _awaitable(Calls.create_session)
    fork = _awaitable(Calls.fork)
    rename = _awaitable(Calls.rename)
    session_info = _awaitable(Calls.session_info)
    list_sessions = _awaitable(Calls.list_sessions)
    delete_session = _awaitable(Calls.delete_session)
    delete_owner = _awaitable(Calls.delete_owner)
    end_session = _awaitable(Calls.end_session)
    set_model = _awaitable(Calls.set_model)
    patch_model_config = _awaitable(Calls.patch_model_config)
    append = _awaitable(Calls.append)
    append_batch = _awaitable(Calls.append_batch)
    messages = _awaitable(Calls.messages)
    full_history = _awaitable(Calls.full_history)
    system_prompt = _awaitable(Calls.system_prompt)
    rewind = _awaitable(Calls.rewind)
    pop = _awaitable(Calls.pop)
    prune = _awaitable(Calls.prune)
    fit = _awaitable(Calls.fit)
    plan = _awaitable(Calls.plan)
    rewrite_pruned_rows = _awaitable(Calls.rewrite_pruned_rows)
    archive_and_compact = _awaitable(Calls.archive_and_compact)
    handle = _awaitable(Calls.handle)
    recall = _awaitable(Calls.recall)
    recall_page = _awaitable(Calls.recall_page)
    restore = _awaitable(Calls.restore)
    adopt_originals = _awaitable(Calls.adopt_originals)
    search = _awaitable(Calls.search)
    history_page = _awaitable(Calls.history_page)

    async def _run(self, call: Call[_T]) -> _T:
        resume: Callable[[Any], Any] = call.send
        outcome: object = None
        while True:
            try:
                step = resume(outcome)
            except StopIteration as end:
                return cast(_T, end.value)
            try:
                outcome = self._child.call(*step) if isinstance(step, Request) else step()
                resume, outcome = call.send, await outcome if inspect.isawaitable(outcome) else outcome
            except BaseException as error:
                resume, outcome = call.throw, error


_shared: "weakref.WeakValueDictionary[str, AsyncStore]" = weakref.WeakValueDictionary()


def shared_async_store(path: str | os.PathLike[str]) -> AsyncStore:
    """As `shared_store`. It creates the store."""
    address = Address(path)
    store = _shared.get(address.name)
    if (
        store is None
        or store._child.closed
        or (store._child.has_opened() and address.file and not address.file.exists())
    ):
        store = _shared[address.name] = AsyncStore(address.name)
    return store
