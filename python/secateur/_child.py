"""The child process of a `Store`: started on demand, and used by one thread at a time."""

import os
from typing import Any

from ._errors import SecateurError
from ._process import Address, Owner, Process
from ._wire import parse_reply, request_line, result_of

PROTOCOL = 1


class Child(Owner):
    """Calls RPC methods, and starts a new process if the last one has exited. It never retries a request."""

    def __init__(self, store: Address) -> None:
        super().__init__(store)
        self._process: Process | None = None

    def call(self, method: str, params: str) -> Any:
        """Calls a method with params that are already encoded as JSON."""
        with self.lock:
            self.require_open()
            return _call(self._running(), method, params)

    def close(self) -> None:
        with self.lock:
            self.closed = True
            self._drop_process()

    def _running(self) -> Process:
        if self._process and self._process.popen.poll() is None:
            return self._process
        self._drop_process()
        process = Process(self.store)
        version = _call(process, "version", "{}")
        if version["protocol"] != PROTOCOL:
            process.stop()
            message = f"secateur {version['version']} speaks protocol {version['protocol']}, not {PROTOCOL}"
            raise SecateurError(message, "use the program that came with this package")
        self._process = process
        return process

    def _drop_process(self) -> None:
        if self._process:
            self._process.stop()
        self._process = None


def _call(process: Process, method: str, params: str) -> Any:
    try:
        reply = parse_reply(_exchange(process, request_line(0, method, params)))
    except BaseException as error:
        # Kill it after Ctrl-C too, or its late reply would be mistaken for the reply to the next call.
        process.popen.kill()
        process.stop()
        if not isinstance(error, OSError | ValueError):
            raise
        raise process.died(method) from None
    return result_of(reply)


def _exchange(process: Process, request: bytes) -> bytes:
    unsent = memoryview(request)
    while unsent:
        unsent = unsent[os.write(process.stdin.fileno(), unsent) :]
    chunks = [b""]
    while not chunks[-1].endswith(b"\n"):
        chunks.append(os.read(process.stdout.fileno(), 1 << 16))
        if not chunks[-1]:
            raise BrokenPipeError
    return b"".join(chunks)
