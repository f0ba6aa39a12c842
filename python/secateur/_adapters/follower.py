"""Keeps a session in step with a message list that a framework owns, and may edit or go back in.

Each stored message has a mark: its own digest, and a digest of the list up to it. So the last live message alone tells
how much of a list is stored, also after a restart. docs/library.md has the format.
"""

from contextlib import suppress
from itertools import starmap, takewhile
from operator import eq
from typing import Any

from .._calls import Call
from .._errors import ConflictError, NotFoundError, PruneRowStaleError, SecateurError
from .._types import Message
from . import chat
from .request import Changes, changes_for
from .settings import Conversation

_KEY = "secateur_follows"
_VERSION = 1
_ATTEMPTS = 5


def _checked(record: dict[str, Any] | None) -> dict[str, Any]:
    if record and record["v"] != _VERSION:
        raise SecateurError(f"`{_KEY}` has format {record['v']}, which this release cannot read", "upgrade it")
    return record or {}


def _own_digest(row: Message) -> str | None:
    return _checked(row.get(_KEY)).get("own")


def _name(row: Message | None) -> str:
    """Tells the last live message from any that may be appended later."""
    return "" if row is None else _checked(row.get(_KEY)).get("through") or chat.digest(row)


def _length(message: Message) -> int:
    return len(chat.as_text([message.get("content"), message.get("tool_calls")]))


def _replaces(row: Message, sent: Message, is_edited: bool) -> bool:
    """Whether the row is a stub to send instead. An edit that is shorter still, such as `[cleared]`, stays."""
    is_stub = row["role"] == "tool" and chat.stub_handle(row["content"]) is not None
    return is_stub and (not is_edited or _length(row) < _length(sent))


class History:
    """Messages with their digests. Those of an `earlier` list are reused as far as it is the same."""

    def __init__(self, messages: list[Message], earlier: "History | None" = None) -> None:
        self.messages = messages
        pairs = zip(messages, earlier.messages if earlier else (), strict=False)
        same = sum(takewhile(bool, starmap(eq, pairs)))
        self.digests: list[str] = earlier.digests[:same] if earlier else []
        self.chain: list[str] = earlier.chain[: same + 1] if earlier else [""]
        """A digest of the first N messages, for each N from 0."""
        for message in messages[same:]:
            self.digests.append(chat.digest(message))
            self.chain.append(chat.hash_of(self.chain[-1], self.digests[-1]))


class Follower:
    """The steps that store one history in a conversation."""

    def __init__(self, conversation: Conversation, history: History) -> None:
        self._conversation, self._calls, self._id = conversation, conversation.calls, conversation.id
        self._history, self._digests, self._chain = history.messages, history.digests, history.chain
        self._lengths = {through: length for length, through in enumerate(self._chain)}

    def save(self) -> Call[str]:
        """Stores what is new, archives what has gone, and returns the name of the last live message."""
        for _ in range(_ATTEMPTS):
            with suppress(ConflictError, PruneRowStaleError):
                return (yield from self._save_once())
        raise self._conflict()

    def shorten(self, request: list[Message], instructions: str | None) -> Call[Changes]:
        """Saves, prunes and fits. `request` is the history, as the agent has changed it for this one call."""
        if not self._conversation.settings.shortens:
            yield from self.save()
            return Changes({}, set(), {})
        own = self._digests if request == self._history else [chat.digest(message) for message in request]
        known = set(self._digests)
        others = [message for message, digest in zip(request, own, strict=True) if digest not in known]
        # An edited call or result must still be folded together with its counterpart.
        by_calls = dict(zip(map(chat.call_ids, self._history), self._digests, strict=True)) if others else {}
        by_calls.pop((), None)
        keys = [it if it in known else by_calls.get(chat.call_ids(m), it) for m, it in zip(request, own, strict=True)]
        others = [message for message in others if chat.call_ids(message) not in by_calls]
        if instructions:
            others.append({"role": "system", "content": instructions})
        changes = yield from self._changes(keys, others, 0)
        if growth := (yield from self._growth(request, keys, own, changes)):
            changes = yield from self._changes(keys, others, growth)
        stubs = {at: row for at, row in changes.stored.items() if _replaces(row, request[at], keys[at] != own[at])}
        return changes._replace(stored=stubs)

    def _changes(self, keys: list[str], others: list[Message], extra: int) -> Call[Changes]:
        live = yield from self._shortened(others, extra)
        known = set(self._digests)
        return changes_for(keys, [key in known for key in keys], live, [_own_digest(row) for row in live])

    def _growth(self, request: list[Message], keys: list[str], own: list[str], changes: Changes) -> Call[int]:
        """The tokens that edits have added to the calls and results that will be sent."""
        edited = [
            at for at, row in changes.stored.items() if keys[at] != own[at] and not _replaces(row, request[at], True)
        ]
        # Count only growth: a message that has shrunk may be folded by the next fit, and its saving lost.
        grown = [at for at in edited if _length(request[at]) > _length(changes.stored[at])]
        if not grown:
            return 0
        sent = yield from self._calls.plan(request[at] for at in grown)
        stored = yield from self._calls.plan(changes.stored[at] for at in grown)
        return max(sent["tokens_before"] - stored["tokens_before"], 0)

    def _shortened(self, others: list[Message], extra: int) -> Call[list[Message]]:
        for _ in range(_ATTEMPTS):
            last = yield from self.save()
            yield from self._conversation.prune()
            report = yield from self._conversation.fit(others, extra)
            compacted = report and report["compacted"]
            live = yield from self._calls.messages(self._id)
            if compacted:
                # Record how far the history is stored, since the messages that say so may all have been folded.
                yield from self._calls.patch_model_config(self._id, self._record(live, self._chain[-1]))
            if compacted or _name(live[-1] if live else None) == last:
                return live
        raise self._conflict()

    def _save_once(self) -> Call[str]:
        record = _checked((yield from self._conversation.open())["model_config"].get(_KEY))
        last = next(iter((yield from self._calls.messages(self._id, last=1, row_ids=True))), None)
        name = _name(last)
        stored = self._lengths.get(record["through"] if record.get("last") == name else name)
        if stored is None:
            return (yield from self._replace(record.get("folded")))
        new = [self._marked(at) for at in range(stored, len(self._history))]
        if not new:
            return name
        yield from self._calls.append_batch(self._id, new, after=last["_row_id"] if last else 0)
        return _name(new[-1])

    def _replace(self, folded_through: str | None) -> Call[str]:
        """Makes the history the live transcript. A summary stays only if all that it was made from is unchanged."""
        if folded_through not in self._lengths:
            folded_through = None
            with suppress(NotFoundError):
                while True:
                    yield from self._calls.restore(self._id, compaction=True)
        live = yield from self._calls.messages(self._id, row_ids=True)
        keys = [None if chat.is_summary(row) and _KEY not in row else _own_digest(row) or "" for row in live]
        summarized = self._lengths[folded_through] if folded_through else 0
        changes = changes_for(self._digests, [at < summarized for at in range(len(self._history))], live, keys)
        rows: list[Message] = []
        for at in range(len(self._history)):
            rows += changes.summaries.get(at, [])
            if at not in changes.folded:
                rows.append(changes.stored.get(at) or self._marked(at))
        rows += changes.summaries.get(len(self._history), [])
        record = self._record(rows, folded_through)
        yield from self._calls.archive_and_compact(self._id, rows, held=live, model_config_patch=record)
        return _name(rows[-1] if rows else None)

    def _marked(self, at: int) -> Message:
        return self._history[at] | {_KEY: {"v": _VERSION, "own": self._digests[at], "through": self._chain[at + 1]}}

    def _record(self, live: list[Message], folded_through: str | None) -> dict[str, Any]:
        last = _name(live[-1] if live else None)
        return {_KEY: {"v": _VERSION, "last": last, "through": self._chain[-1], "folded": folded_through}}

    def _conflict(self) -> ConflictError:
        message = f"session {self._id!r} keeps being changed by another writer"
        return ConflictError(message, "run one agent at a time in a conversation")
