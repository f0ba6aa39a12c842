"""The typed client: one method for each method of `secateur rpc`."""

import logging
import os
import re
import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, cast

from ._child import Child, encode
from ._errors import ChildDiedError, SecateurError
from ._types import (
    FitReport,
    Hit,
    Message,
    Page,
    Policy,
    PrunePlan,
    PruneReport,
    RestoreReport,
    SessionEntry,
    SessionInfo,
    Trace,
)

logger = logging.getLogger("secateur")

_AnyMessage = Mapping[str, Any]
_SURROGATE = re.compile("[\ud800-\udfff]")


def scrub(value: Any) -> Any:
    """Replaces a string's surrogates with U+FFFD, as Hermes does. Strings inside lists and dicts are left alone."""
    return _SURROGATE.sub("\ufffd", value) if isinstance(value, str) and not value.isascii() else value


def _scrubbed(message: _AnyMessage) -> _AnyMessage:
    # Pass anything but a mapping through, for the server to reject.
    return {key: scrub(value) for key, value in message.items()} if isinstance(message, Mapping) else message


def _encode_params(params: Mapping[str, object]) -> str:
    return encode({name: scrub(value) for name, value in params.items() if value is not None})


class Store:
    """A Hermes `state.db`, which is created if it is missing unless `create` is false.

    Each write is one transaction, on disk before the call returns. A store may be shared by threads and used after a
    fork. Its child process ends on `close`, on garbage collection or at exit, and closes the file when it is idle.

    Where a method takes `lease_holder`, pass the holder name of your own Hermes turn lease, so that the lease does not
    block the call.
    """

    def __init__(self, path: str | os.PathLike[str], *, create: bool = True) -> None:
        self.path = Path(path).expanduser().absolute()
        self._child = Child(self.path)
        # By (pid, session id): the params of an append that got no reply, and when they were sent. The pid keeps a fork
        # from mistaking its parent's call in progress for one that failed.
        self._in_doubt: dict[tuple[int, str], tuple[str, float]] = {}
        try:
            self._call("open", create=create)
        except SecateurError:
            self.close()
            raise

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the child process. The store cannot be used afterwards."""
        self._child.close()

    def release(self) -> None:
        """Closes the file now instead of after the idle delay, for a command that needs exclusive access."""
        self._call("release")

    def create_session(
        self,
        id: str | None = None,
        *,
        source: str | None = None,
        model: str | None = None,
        title: str | None = None,
        system_prompt: str | None = None,
        parent_id: str | None = None,
        model_config: Mapping[str, Any] | None = None,
    ) -> str:
        """Creates a session and returns its id. By default the id is generated in Hermes's format."""
        about = {"source": source, "model": model, "title": title, "system_prompt": system_prompt}
        created = self._call("create_session", id=id, parent_id=parent_id, model_config=model_config, **about)
        return str(created["session_id"])

    def session_info(self, session_id: str) -> SessionInfo:
        """The session's own row."""
        return cast(SessionInfo, self._call("session_info", session_id=session_id))

    def list_sessions(
        self, *, source: str | None = None, limit: int = 20, all: bool = False, frozen: bool = False
    ) -> list[SessionEntry]:
        """The conversations that Hermes lists, or the `frozen` ones, the latest first.

        `all` adds archived ones and subagents.
        """
        listing = self._call("list_sessions", source=source, limit=limit, all=all, frozen=frozen)
        return cast(list[SessionEntry], listing["sessions"])

    def delete_session(self, session_id: str, *, erase: bool = False) -> list[Trace]:
        """Deletes a session and those of its subagents for good, and returns the places that may still hold its text.

        `erase` also clears the search indexes, the WAL and the undo files at once, which takes longer.
        """
        return cast(list[Trace], self._call("delete_session", session_id=session_id, erase=erase)["traces"])

    def end_session(self, session_id: str, reason: str) -> None:
        """Marks a session as ended, which makes it eligible for deletion by Hermes's retention."""
        self._call("end_session", session_id=session_id, reason=reason)

    def set_model(self, session_id: str, model: str) -> None:
        """Records a change of model. The next prune need not wait for regrowth, as there is no cache to protect."""
        self._call("set_model", session_id=session_id, model=model)

    def patch_model_config(self, session_id: str, patch: Mapping[str, Any]) -> None:
        """Sets keys of the session's `model_config`; None deletes one."""
        self._call("patch_model_config", session_id=session_id, model_config_patch=patch)

    def append(self, session_id: str, message: _AnyMessage) -> int:
        """Appends one message and returns its row's id."""
        return self.append_batch(session_id, [message])[0]

    def append_batch(self, session_id: str, messages: Iterable[_AnyMessage]) -> list[int]:
        """Appends all of the messages or none, and returns their ids.

        After `ChildDiedError` or Ctrl-C, repeat the call as the next append to that session: if the first attempt
        was written, its ids are returned and nothing is written again.
        """
        arguments = {"session_id": session_id, "messages": [_scrubbed(message) for message in messages]}
        params, key = _encode_params(arguments), (os.getpid(), session_id)
        with self._child.lock:
            doubted, sent_at = self._in_doubt.get(key, ("", 0.0))
            is_retry = doubted == params
            request = _encode_params(arguments | {"first_sent_at": sent_at}) if is_retry else params
            self._in_doubt[key] = (params, sent_at if is_retry else time.time())
            try:
                ids: list[int] = self._child.call("append", request)["ids"]
            except SecateurError as error:
                if not is_retry and not isinstance(error, ChildDiedError):
                    del self._in_doubt[key]
                raise
            del self._in_doubt[key]
        return ids

    def messages(self, session_id: str, *, last: int | None = None, row_ids: bool = False) -> list[Message]:
        """The live transcript, or its `last` messages: what goes to the model.

        With `row_ids` each message has its `_row_id`, the surest way to name it in `rewrite_pruned_rows`.
        """
        listing = self._call("messages", session_id=session_id, last=last)
        messages: list[Message] = listing["messages"]
        if row_ids:
            return [message | {"_row_id": id} for message, id in zip(messages, listing["ids"], strict=True)]
        return messages

    def full_history(self, session_id: str) -> list[Message]:
        """Every message once, in order: compacted ones too, with results in full, and without summaries."""
        return cast(list[Message], self._call("full_history", session_id=session_id)["messages"])

    def system_prompt(self, session_id: str) -> str | None:
        """The text of the system message that the transcript starts with, or else the prompt kept outside it."""
        return cast(str | None, self._call("system_prompt", session_id=session_id)["system_prompt"])

    def rewind(self, session_id: str, message_id: int, *, lease_holder: str | None = None) -> int:
        """Withdraws a live message and all later ones, and returns how many. Their rows are kept, but hidden."""
        result = self._call("rewind", session_id=session_id, message_id=message_id, lease_holder=lease_holder)
        return int(result["withdrawn"])

    def pop(self, session_id: str, *, lease_holder: str | None = None) -> Message | None:
        """Withdraws the last live message and returns it, if there is one."""
        return cast(Message | None, self._call("pop", session_id=session_id, lease_holder=lease_holder)["message"])

    def prune(
        self,
        session_id: str,
        policy: Policy | None = None,
        *,
        current_tokens: int | None = None,
        lease_holder: str | None = None,
    ) -> PruneReport:
        """Replaces old, bulky tool results with stubs, if the policy says that it is time.

        Call it after each batch of results. `current_tokens` is the size of the whole prompt, if you know it.
        """
        how = {"policy": policy, "current_tokens": current_tokens, "lease_holder": lease_holder}
        return cast(PruneReport, self._call("prune", session_id=session_id, **how))

    def fit(
        self,
        session_id: str,
        budget: int,
        *,
        policy: Policy | None = None,
        summarize: Callable[[str], str] | None = None,
        system_prompt: str | None = None,
        lease_holder: str | None = None,
    ) -> FitReport:
        """Brings the live transcript within `budget` tokens, or raises `OverBudgetError`. Call it before each request.

        It prunes if that leaves room to go on, and otherwise folds the older messages into a summary. `summarize` is
        your model: it gets a prompt, and returns prose for that summary. It runs with nothing locked, and if it fails,
        that is logged and the summary has no new prose. `system_prompt` replaces the prompt only if this call compacts.
        """
        how = {"session_id": session_id, "budget": budget, "policy": policy, "system_prompt": system_prompt}
        prose = None
        if summarize and (request := self._call("summary_request", **how)["request"]):
            try:
                # Unlike `str`, this fails on a None or a coroutine, whose name must not become the prose.
                prose = {"text": scrub(str.strip(summarize(request["prompt"]))), "through": request["through"]}
            except Exception:
                logger.warning("summarize failed, so session %r gets no new prose", session_id, exc_info=True)
        return cast(FitReport, self._call("fit", prose=prose, lease_holder=lease_holder, **how))

    def plan(
        self,
        messages: Iterable[_AnyMessage],
        policy: Policy | None = None,
        *,
        current_tokens: int | None = None,
        rearm_tokens: int = 0,
    ) -> PrunePlan:
        """What a prune would change in a list that the caller holds. It reads and writes nothing."""
        how = {"policy": policy, "current_tokens": current_tokens, "rearm_tokens": rearm_tokens}
        return cast(PrunePlan, self._call("plan", messages=[_scrubbed(message) for message in messages], **how))

    def rewrite_pruned_rows(
        self,
        session_id: str,
        changes: Iterable[tuple[_AnyMessage, _AnyMessage]],
        *,
        model_config_patch: Mapping[str, Any] | None = None,
        lease_holder: str | None = None,
    ) -> int:
        """Replaces each `(original, replacement)` in place, keeping a searchable twin, and counts the rows written.

        It raises `PruneRowUnresolvedError` or `PruneRowStaleError` before any write, and can safely be repeated.
        """
        pairs = [(_scrubbed(original), _scrubbed(replacement)) for original, replacement in changes]
        how = {"model_config_patch": model_config_patch, "lease_holder": lease_holder}
        return int(self._call("rewrite_pruned_rows", session_id=session_id, changes=pairs, **how)["rewritten"])

    def archive_and_compact(
        self,
        session_id: str,
        messages: Iterable[_AnyMessage],
        *,
        held: Iterable[_AnyMessage] = (),
        watermark: int | None = None,
        tail_count: int = 0,
        model_config_patch: Mapping[str, Any] | None = None,
        lease_holder: str | None = None,
    ) -> int:
        """Archives the live transcript, puts `messages` in its place, and returns the number of live rows.

        `held` is the transcript that they were made from, with row ids; if another writer has changed it, nothing
        is written. Rows above `watermark` stay live. The last `tail_count` messages are verbatim copies.
        """
        result = self._call(
            "archive_and_compact",
            session_id=session_id,
            messages=[_scrubbed(message) for message in messages],
            held=[_scrubbed(message) for message in held],
            watermark=watermark,
            tail_count=tail_count,
            model_config_patch=model_config_patch,
            lease_holder=lease_holder,
        )
        return int(result["live_rows"])

    def handle(self, message: _AnyMessage) -> str:
        """The recall handle of this message's body, for use in a stub that you write yourself."""
        return str(self._call("handle", message=_scrubbed(message))["handle"])

    def recall(self, session_id: str, handle: str) -> str:
        """The text behind a handle from a stub, a summary or a hit. A list of parts comes back as JSON."""
        return str(self._call("recall", session_id=session_id, handle=handle)["content"])

    def recall_page(
        self, session_id: str, handle: str, *, offset: int = 0, max_chars: int = 8000, images: bool = False
    ) -> Page:
        """One page of that text: from the character at `offset`, up to `max_chars` once JSON-escaped.

        With `images`, a list of parts comes back as its text, and the page has the URLs of its `images`.
        """
        how = {"offset": offset, "max_chars": max_chars, "images": images or None}
        return cast(Page, self._call("recall", session_id=session_id, handle=handle, **how))

    def restore(
        self, session_id: str, handle: str | None = None, *, compaction: bool = False, lease_holder: str | None = None
    ) -> RestoreReport:
        """Puts one original, or all of them, back in the live transcript.

        With `compaction`, it undoes the latest compaction that `fit` made instead.
        """
        how = {"handle": handle, "compaction": compaction or None, "lease_holder": lease_holder}
        return cast(RestoreReport, self._call("restore", session_id=session_id, **how))

    def adopt_originals(self, session_id: str) -> int:
        """Copies to a branch each original that only an ancestor has, and returns how many it copied.

        Its stubs can then be recalled even if the ancestors are deleted. It can safely be repeated.
        """
        return int(self._call("adopt_originals", session_id=session_id)["adopted"])

    def search(
        self,
        query: str,
        *,
        session_id: str | None = None,
        roles: Iterable[str] = (),
        limit: int = 20,
        indexed_only: bool = False,
        frozen: bool = False,
        any: bool = False,
        filter: Mapping[str, Any] | None = None,
    ) -> list[Hit]:
        """Finds the titles and the live and archived messages that have every term, one hit each.

        With `frozen`, it searches the frozen sessions instead. `any` adds the best partial matches. `filter` has
        conditions on the sessions, such as `source`, `user`, `workspace` or `active_after`.
        """
        wanted = [roles] if isinstance(roles, str) else list(roles)
        within = {"session_id": session_id, "roles": wanted, "limit": limit, "indexed_only": indexed_only}
        found = self._call("search_frozen" if frozen else "search", query=query, any=any, filter=filter, **within)
        return cast(list[Hit], found["hits"])

    def history_page(
        self,
        session_id: str,
        *,
        message_id: int | None = None,
        since: float | None = None,
        offset: int | None = None,
        max_chars: int = 8000,
    ) -> Page:
        """One page of a stored or frozen session's history as text.

        It starts at the first of these that applies: the character `offset`, the message, and the time `since`.
        """
        start = {"message_id": message_id, "since": since, "offset": offset}
        return cast(Page, self._call("history_page", session_id=session_id, max_chars=max_chars, **start))

    def _call(self, method: str, **params: object) -> Any:
        return self._child.call(method, _encode_params(params))


_shared: "weakref.WeakValueDictionary[Path, Store]" = weakref.WeakValueDictionary()


def shared_store(path: str | os.PathLike[str], *, create: bool) -> Store:
    """One shared store for each file, so that many sessions use one child process. Do not close it."""
    key = Path(path).expanduser().absolute()
    store = _shared.get(key)
    if store is None or store._child.closed or not key.exists():
        # Two threads may both get here. That only starts an extra child process.
        store = _shared[key] = Store(key, create=create)
    return store
