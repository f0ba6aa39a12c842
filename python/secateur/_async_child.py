"""The child process of an `AsyncStore`, in the concurrent mode. The event loop watches its pipes; no thread is used."""

import asyncio
import os
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

from ._errors import LimitExceededError, SecateurError
from ._process import Address, Owner, Process
from ._wire import encode_params, parse_reply, request_line, result_of

# The server would refuse a longer request without reading its id.
_MAX_REQUEST_BYTES = 320 << 20
_OPEN_ID = 0


class _Pending(NamedTuple):
    method: str
    reply: "asyncio.Future[Any]"


class _Channel:
    """One process. It belongs to an event loop only while it has calls, so a later loop can take it over."""

    def __init__(self, store: Address, create: bool) -> None:
        self.process = Process(store, "--concurrent")
        self.loop: asyncio.AbstractEventLoop | None = None
        self.has_opened = False
        self._pending: dict[int, _Pending] = {}
        self._last_id = _OPEN_ID
        self._unsent: OrderedDict[asyncio.Future[Any], tuple[int, bytes]] = OrderedDict()
        # The rest of a request whose start has been sent. The server runs `open` before it reads anything else.
        self._sending = memoryview(request_line(_OPEN_ID, "open", encode_params({"create": create})))
        self._waits_to_write = False
        self._received = bytearray()
        for pipe in (self.process.stdin, self.process.stdout):
            os.set_blocking(pipe.fileno(), False)

    def is_usable(self) -> bool:
        if self.loop is None:
            return self.process.popen.poll() is None
        return self.process.popen.returncode is None and not self.loop.is_closed()

    def send(self, loop: asyncio.AbstractEventLoop, method: str, params: str) -> "asyncio.Future[Any]":
        if self.loop is None:
            self.loop = loop
            loop.add_reader(self.process.stdout.fileno(), self._read)
        self._last_id += 1
        reply = loop.create_future()
        self._pending[self._last_id] = _Pending(method, reply)
        self._unsent[reply] = (self._last_id, request_line(self._last_id, method, params))
        if not self._waits_to_write:
            self._write()
        return reply

    def replies(self) -> "list[asyncio.Future[Any]]":
        return [pending.reply for pending in self._pending.values()]

    def withdraw(self, reply: "asyncio.Future[Any]") -> None:
        """Drops a request of which nothing has been sent. Any other takes its course."""
        if request := self._unsent.pop(reply, None):
            del self._pending[request[0]]
            reply.cancel()
            self._leave_loop_if_idle()

    def _write(self) -> None:
        """Once the server has enough to do it stops reading, and the callers wait here with their requests."""
        try:
            while self._sending or self._unsent:
                self._sending = self._sending or memoryview(self._unsent.popitem(last=False)[1][1])
                self._sending = self._sending[os.write(self.process.stdin.fileno(), self._sending) :]
        except BlockingIOError:
            self._wait_to_write(True)
            return
        except OSError:
            # The process has ended. `_read` takes its last replies, and then fails the other calls.
            pass
        self._wait_to_write(False)

    def _wait_to_write(self, waits: bool) -> None:
        if self.loop and waits != self._waits_to_write:
            pipe = self.process.stdin.fileno()
            _ = self.loop.add_writer(pipe, self._write) if waits else self.loop.remove_writer(pipe)
        self._waits_to_write = waits

    def _read(self) -> None:
        try:
            chunk = os.read(self.process.stdout.fileno(), 1 << 16)
            end, _, rest = chunk.rpartition(b"\n")
            lines = (self._received + end).split(b"\n") if b"\n" in chunk else []
            if lines:
                self._received.clear()
            self._received += rest
            for line in lines:
                self._deliver(parse_reply(line))
        except BlockingIOError:
            return
        except SecateurError as failure_to_open:
            error = failure_to_open
            self._fail(lambda _: error)
        except (OSError, ValueError, KeyError):
            self._fail(self.process.died)
        else:
            if not chunk:
                self._fail(self.process.died)
        self._leave_loop_if_idle()

    def _deliver(self, reply: Any) -> None:
        if reply["id"] == _OPEN_ID:
            result_of(reply)
            self.has_opened = True
        else:
            self._pending.pop(reply["id"]).reply.set_result(reply)

    def _fail(self, error_for: Callable[[str], SecateurError]) -> None:
        pending, self._pending = self._pending, {}
        self._unsent.clear()
        self._leave_loop_if_idle()
        self.process.popen.kill()
        self.process.stop()
        for method, reply in pending.values():
            reply.set_result(error_for(method))

    def _leave_loop_if_idle(self) -> None:
        if self.loop and not self._pending:
            self._wait_to_write(False)
            self.loop.remove_reader(self.process.stdout.fileno())
            self.loop = None


class AsyncChild(Owner):
    """Starts a process on demand, and another for each event loop that calls at the same time. It never retries."""

    def __init__(self, store: Address, create: bool) -> None:
        super().__init__(store)
        self._create = create
        self._channels: list[_Channel] = []

    async def call(self, method: str, params: str) -> Any:
        if len(params) > _MAX_REQUEST_BYTES - 200:
            message = f"the request is longer than {_MAX_REQUEST_BYTES >> 20} MiB; nothing was written"
            raise LimitExceededError(message, "send fewer or smaller messages")
        loop = asyncio.get_running_loop()
        with self.lock:
            self.require_open()
            channel = self._channel_for(loop)
            reply = channel.send(loop, method, params)
        try:
            answer = await asyncio.shield(reply)
        except asyncio.CancelledError:
            channel.withdraw(reply)
            raise
        if isinstance(answer, SecateurError):
            raise answer
        return result_of(answer)

    def has_opened(self) -> bool:
        return not self._create or any(channel.has_opened for channel in self._channels)

    async def close(self) -> None:
        """Waits for this loop's calls, also cancelled ones, and ends the processes."""
        loop = asyncio.get_running_loop()
        with self.lock:
            self.closed = True
            replies = [reply for channel in self._channels if channel.loop is loop for reply in channel.replies()]
        if replies:
            await asyncio.wait(replies)
        self.close_now()

    def close_now(self) -> None:
        """A process that still has calls ends when they have been answered."""
        with self.lock:
            self.closed = True
            for channel in self._channels:
                if channel.loop is None or not channel.is_usable():
                    channel.process.stop()
            self._channels.clear()

    def _channel_for(self, loop: asyncio.AbstractEventLoop) -> _Channel:
        for channel in list(self._channels):
            # A store that has gone must not come back empty.
            self._create &= not channel.has_opened
            if not channel.is_usable():
                self._channels.remove(channel)
                channel.process.stop()
        for wanted in (loop, None):
            for channel in self._channels:
                if channel.loop is wanted:
                    return channel
        self._channels.append(_Channel(self.store, self._create))
        return self._channels[-1]
