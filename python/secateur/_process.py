"""A `secateur rpc` process, which ends with its owner and is never shared with a fork."""

import os
import re
import subprocess
import threading
import weakref
from pathlib import Path

from ._binary import find_binary
from ._errors import ChildDiedError, InvalidInputError, SecateurError

_EXIT_WAIT_SECONDS = 10
# A mistyped URL counts too, or its password would go on a command line.
_URL = re.compile(r"://|password=|postgres(ql)?(:|//)", re.IGNORECASE)


class Address:
    """Where a store is. Its `str` leaves out a URL, which may hold a password."""

    def __init__(self, path_or_url: str | os.PathLike[str]) -> None:
        if not isinstance(path_or_url, str | os.PathLike):
            raise InvalidInputError(f"the store is given as a {type(path_or_url).__name__}", "give a path or a URL")
        name = os.fspath(path_or_url)
        self.file = None if _URL.search(name) else Path(name).expanduser().absolute()
        self.name = str(self.file or name)

    def __str__(self) -> str:
        return str(self.file or "on PostgreSQL")

    def require_file(self) -> Path:
        if self.file is None:
            raise AttributeError("a store on PostgreSQL has no path")
        return self.file


class Process:
    """Its pipes are unbuffered, since a fork would inherit a buffer and flush it again."""

    def __init__(self, store: Address, *flags: str) -> None:
        # Other users can read a command line, so a URL goes in the environment. It may name files by relative paths.
        command = [str(find_binary()), *(["--db", store.name] if store.file else []), "rpc", *flags]
        env, cwd = (None, "/") if store.file else (os.environ | {"SECATEUR_DB": store.name}, None)
        pipe = subprocess.PIPE
        with _starting:
            try:
                # Start a new session, so that Ctrl-C in the terminal does not reach the child.
                popen = subprocess.Popen(
                    command, stdin=pipe, stdout=pipe, bufsize=0, cwd=cwd, env=env, start_new_session=True
                )
            except (OSError, ValueError) as error:
                raise SecateurError(f"cannot start {command[0]}: {error}", "install it again") from error
            assert popen.stdin and popen.stdout
            self.popen, self.stdin, self.stdout = popen, popen.stdin, popen.stdout
            self.stop = weakref.finalize(self, _stop, popen)
            _processes.add(self)

    def died(self, method: str) -> ChildDiedError:
        message = f"secateur rpc ended with status {self.popen.returncode} during `{method}`"
        return ChildDiedError(message, "the next call starts a new one")

    def disown(self) -> None:
        """After a fork: closes the inherited pipes, so that the child sees EOF when the parent closes its own."""
        self.stop.detach()
        self.stdin.close()
        self.stdout.close()
        self.popen.returncode = 0


def _stop(popen: "subprocess.Popen[bytes]") -> None:
    for pipe in filter(None, (popen.stdin, popen.stdout)):
        pipe.close()
    try:
        popen.wait(_EXIT_WAIT_SECONDS)
    except subprocess.TimeoutExpired:
        popen.kill()
        popen.wait()


class Owner:
    """Something that starts processes, under a lock that a fork does not inherit."""

    def __init__(self, store: Address) -> None:
        self.store = store
        self.lock = threading.RLock()
        self.closed = False
        _owners.add(self)

    def require_open(self) -> None:
        if self.closed:
            raise SecateurError(f"the store {self.store} is closed", "open it again")


_owners: "weakref.WeakSet[Owner]" = weakref.WeakSet()
_processes: "weakref.WeakSet[Process]" = weakref.WeakSet()
# Held while a child starts. A fork waits for it, so that every inherited pipe is in `_processes` and gets closed.
_starting = threading.Lock()


def _after_fork() -> None:
    _starting.release()
    for process in list(_processes):
        process.disown()
    for owner in list(_owners):
        owner.lock = threading.RLock()


os.register_at_fork(before=_starting.acquire, after_in_parent=_starting.release, after_in_child=_after_fork)
