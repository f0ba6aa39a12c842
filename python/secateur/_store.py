"""`Store`: the client whose calls block."""

import functools
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from ._calls import Call, Calls, Request
from ._child import Child
from ._errors import SecateurError
from ._process import Address
from ._wire import encode_params

_P = ParamSpec("_P")
_T = TypeVar("_T")


def _blocking(call: Callable[Concatenate[Calls, _P], Call[_T]]) -> Callable[Concatenate["Store", _P], _T]:
    @functools.wraps(call)
    def method(self: "Store", /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return self._run(call(self._calls, *args, **kwargs))

    return method


class Store:
    """A Hermes `state.db`, or a `postgresql://` URL. The store is created if it is missing, unless `create` is false.

    Each write is one transaction, on disk before the call returns. A store may be shared by threads, whose calls run
    one at a time, and used after a fork. Its child process ends on `close`, on garbage collection or at exit, and
    closes a file when it is idle.
    """

    def __init__(self, path: str | os.PathLike[str], *, create: bool = True) -> None:
        self._child = Child(Address(path))
        self._calls = Calls(recognises_retries=True)
        try:
            self._call("open", create=create)
        except SecateurError:
            self.close()
            raise

    @property
    def path(self) -> Path:
        """The file. A store on PostgreSQL has none."""
        return self._child.store.require_file()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the child process. The store cannot be used afterwards."""
        self._child.close()

    release = _blocking(Calls.release)
    create_session = _blocking(Calls.create_session)
    fork = _blocking(Calls.fork)
    rename = _blocking(Calls.rename)
    session_info = _blocking(Calls.session_info)
    list_sessions = _blocking(Calls.list_sessions)
    delete_session = _blocking(Calls.delete_session)
    delete_owner = _blocking(Calls.delete_owner)
    end_session = _blocking(Calls.end_session)
    set_model = _blocking(Calls.set_model)
    patch_model_config = _blocking(Calls.patch_model_config)
    append = _blocking(Calls.append)
    append_batch = _blocking(Calls.append_batch)
    messages = _blocking(Calls.messages)
    full_history = _blocking(Calls.full_history)
    system_prompt = _blocking(Calls.system_prompt)
    rewind = _blocking(Calls.rewind)
    pop = _blocking(Calls.pop)
    prune = _blocking(Calls.prune)
    fit = _blocking(Calls.fit)
    plan = _blocking(Calls.plan)
    rewrite_pruned_rows = _blocking(Calls.rewrite_pruned_rows)
    archive_and_compact = _blocking(Calls.archive_and_compact)
    handle = _blocking(Calls.handle)
    recall = _blocking(Calls.recall)
    recall_page = _blocking(Calls.recall_page)
    restore = _blocking(Calls.restore)
    adopt_originals = _blocking(Calls.adopt_originals)
    search = _blocking(Calls.search)
    history_page = _blocking(Calls.history_page)

    def _run(self, call: Call[_T]) -> _T:
        resume: Callable[[Any], Any] = call.send
        outcome: object = None
        while True:
            try:
                step = resume(outcome)
            except StopIteration as end:
                return cast(_T, end.value)
            try:
                resume, outcome = call.send, self._child.call(*step) if isinstance(step, Request) else step()
            except BaseException as error:
                resume, outcome = call.throw, error

    def _call(self, method: str, **params: object) -> Any:
        return self._child.call(method, encode_params(params))


_shared: "weakref.WeakValueDictionary[str, Store]" = weakref.WeakValueDictionary()


def shared_store(path: str | os.PathLike[str], *, create: bool) -> Store:
    """One shared store for each address, so that many sessions use one child process. Do not close it."""
    address = Address(path)
    store = _shared.get(address.name)
    if store is None or store._child.closed or (address.file and not address.file.exists()):
        # Two threads may both get here. That only starts an extra child process.
        store = _shared[address.name] = Store(address.name, create=create)
    return store
