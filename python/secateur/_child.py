"""The `secateur rpc` child process: started on demand, used by one thread at a time, and never shared with a fork."""

import json
import os
import subprocess
import threading
import weakref
from decimal import Decimal
from pathlib import Path
from typing import Any

from ._binary import find_binary
from ._errors import ChildDiedError, InvalidInputError, LimitExceededError, SecateurError, from_reply

PROTOCOL = 1
_EXIT_WAIT_SECONDS = 10
_ENCODER = json.JSONEncoder(allow_nan=False, separators=(",", ":"))
# `int` refuses text of more than 4,300 digits, and a store may hold such a number.
_DECODER = json.JSONDecoder(parse_int=lambda digits: int(Decimal(digits)))


def encode(value: object) -> str:
    """Encodes a value as standard JSON. The output is ASCII, so lone surrogates survive as escapes."""
    try:
        return _ENCODER.encode(value)
    except RecursionError:
        raise LimitExceededError("the value is nested too deeply", "store the deep value as a string") from None
    except (TypeError, ValueError) as error:
        raise InvalidInputError(f"the value is not JSON: {error}", "use dicts, lists, text, finite numbers") from None


class _Process:
    """One child process. Its pipes are unbuffered, since a fork would inherit a buffer and flush it again."""

    def __init__(self, store: Path) -> None:
        command = [str(find_binary()), "--db", str(store), "rpc"]
        pipe = subprocess.PIPE
        with _starting:
            try:
                # Start a new session, so that Ctrl-C in the terminal does not reach the child.
                popen = subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0, cwd="/", start_new_session=True)
            except OSError as error:
                raise SecateurError(f"cannot start {command[0]}: {error}", "install it again") from error
            assert popen.stdin and popen.stdout
            self.popen, self._stdin, self._stdout = popen, popen.stdin, popen.stdout
            self.stop = weakref.finalize(self, _stop, popen)
            _processes.add(self)

    def exchange(self, request: bytes) -> bytes:
        unsent = memoryview(request)
        while unsent:
            unsent = unsent[os.write(self._stdin.fileno(), unsent) :]
        chunks = [b""]
        while not chunks[-1].endswith(b"\n"):
            chunks.append(os.read(self._stdout.fileno(), 1 << 16))
            if not chunks[-1]:
                raise BrokenPipeError
        return b"".join(chunks)

    def disown(self) -> None:
        """After a fork: closes the inherited pipes, so that the child sees EOF when the parent closes its own."""
        self.stop.detach()
        self._stdin.close()
        self._stdout.close()
        self.popen.returncode = 0


def _stop(popen: "subprocess.Popen[bytes]") -> None:
    for pipe in filter(None, (popen.stdin, popen.stdout)):
        pipe.close()
    try:
        popen.wait(_EXIT_WAIT_SECONDS)
    except subprocess.TimeoutExpired:
        popen.kill()
        popen.wait()


class Child:
    """Calls RPC methods, and starts a new process if the last one has exited. It never retries a request."""

    def __init__(self, store: Path) -> None:
        self.lock = threading.RLock()
        self._store = store
        self._process: _Process | None = None
        self.closed = False
        _children.add(self)

    def call(self, method: str, params: str) -> Any:
        """Calls a method with params that are already encoded as JSON."""
        with self.lock:
            if self.closed:
                raise SecateurError(f"the store {self._store} is closed", "open it again")
            return self._call(self._running(), method, params)

    def close(self) -> None:
        with self.lock:
            self.closed = True
            self._drop_process()

    def _running(self) -> _Process:
        if self._process and self._process.popen.poll() is None:
            return self._process
        self._drop_process()
        process = _Process(self._store)
        version = self._call(process, "version", "{}")
        if version["protocol"] != PROTOCOL:
            process.stop()
            message = f"secateur {version['version']} speaks protocol {version['protocol']}, not {PROTOCOL}"
            raise SecateurError(message, "use the program that came with this package")
        self._process = process
        return process

    def _call(self, process: _Process, method: str, params: str) -> Any:
        request = f'{{"jsonrpc":"2.0","id":0,"method":"{method}","params":{params}}}\n'.encode()
        try:
            reply = _DECODER.decode(process.exchange(request).decode())
        except BaseException as error:
            # Kill it after Ctrl-C too, or its late reply would be mistaken for the reply to the next call.
            process.popen.kill()
            process.stop()
            if not isinstance(error, OSError | ValueError):
                raise
            message = f"secateur rpc ended with status {process.popen.returncode} during `{method}`"
            raise ChildDiedError(message, "the next call starts a new one") from None
        if "error" in reply:
            raise from_reply(reply["error"])
        return reply["result"]

    def _drop_process(self) -> None:
        if self._process:
            self._process.stop()
        self._process = None


_children: "weakref.WeakSet[Child]" = weakref.WeakSet()
_processes: "weakref.WeakSet[_Process]" = weakref.WeakSet()
# Held while a child starts. A fork waits for it, so that every inherited pipe is in `_processes` and gets closed.
_starting = threading.Lock()


def _after_fork() -> None:
    _starting.release()
    for process in list(_processes):
        process.disown()
    for child in list(_children):
        child.lock = threading.RLock()


os.register_at_fork(before=_starting.acquire, after_in_parent=_starting.release, after_in_child=_after_fork)
