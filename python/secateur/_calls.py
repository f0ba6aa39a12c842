"""Every method of a store, once for both clients. Each is a generator that yields requests and gets their results."""

import inspect
import logging
import time
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar, cast

from ._errors import ChildDiedError, InvalidInputError, PruneRowUnresolvedError, SecateurError, UnavailableError
from ._fallback import FallbackGuard, Seen
from ._types import (
    FitReport,
    Hit,
    Message,
    Page,
    Policy,
    PrunePlan,
    PruneReport,
    RecalledPage,
    RestoreReport,
    SessionEntry,
    SessionInfo,
    Summarize,
    Trace,
)
from ._wire import encode_params, scrub, scrubbed

logger = logging.getLogger("secateur")

_AnyMessage = Mapping[str, Any]
_T = TypeVar("_T")


class Request(NamedTuple):
    method: str
    params: str


Call = Generator[Request | Callable[[], object], Any, _T]
"""It yields a request, or the caller's own function, and is sent the result or thrown the error."""


def _call(method: str, **params: object) -> Call[Any]:
    return (yield Request(method, encode_params(params)))


def _messages_in(listing: Mapping[str, Any], row_ids: bool) -> list[Message]:
    messages: list[Message] = listing["messages"]
    if row_ids:
        return [message | {"_row_id": id} for message, id in zip(messages, listing["ids"], strict=True)]
    return messages


def require_summarizer(summarize: object) -> None:
    if summarize is not None and not callable(summarize):
        raise InvalidInputError(f"`summarize` is {type(summarize).__name__}, not a function", "pass your model's call")


class Calls:
    """As `lease_holder`, pass the holder name of your own Hermes turn lease, so that it does not block the call."""

    def __init__(self, *, recognises_retries: bool) -> None:
        # Where calls overlap, an equal message could be mistaken for a retry.
        self._recognises_retries = recognises_retries
        # By session: a hash of the params of an append that got no reply, and when they were first sent.
        self._in_doubt: dict[str, tuple[int, float]] = {}
        self._guard = FallbackGuard()

    def release(self) -> Call[None]:
        """Closes the file now instead of after the idle delay, for a command that needs exclusive access."""
        yield from _call("release")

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
        owner: str | None = None,
    ) -> Call[str]:
        """Creates a session and returns its id. By default the id is generated in Hermes's format.

        `owner` is the user whom it belongs to. A child has its parent's. Sessions with owners may share a title.
        """
        about = {"source": source, "model": model, "title": title, "system_prompt": system_prompt, "owner": owner}
        created = yield from _call("create_session", id=id, parent_id=parent_id, model_config=model_config, **about)
        return str(created["session_id"])

    def fork(
        self, session_id: str, at: int | None = None, *, id: str | None = None, title: str | None = None
    ) -> Call[str]:
        """Copies a session, up to the message with the id `at`, and returns the new session's id.

        The copy has the same owner, and the originals of its stubs. It is listed, and outlives its source.
        """
        return str((yield from _call("fork", session_id=session_id, at=at, id=id, title=title))["session_id"])

    def rename(self, session_id: str, title: str) -> Call[str]:
        """Sets a session's title, and returns it as it is stored."""
        return str((yield from _call("rename", session_id=session_id, title=title))["title"])

    def session_info(self, session_id: str) -> Call[SessionInfo]:
        """The session's own row."""
        return cast(SessionInfo, (yield from _call("session_info", session_id=session_id)))

    def list_sessions(
        self,
        *,
        source: str | None = None,
        limit: int = 20,
        all: bool = False,
        frozen: bool = False,
        owner: str | None = None,
    ) -> Call[list[SessionEntry]]:
        """The conversations that Hermes lists, or the `frozen` ones, the latest first.

        `all` adds archived ones and subagents. With `owner`, only that user's are listed.
        """
        listing = yield from _call("list_sessions", source=source, limit=limit, all=all, frozen=frozen, owner=owner)
        return cast(list[SessionEntry], listing["sessions"])

    def delete_session(self, session_id: str, *, erase: bool = False) -> Call[list[Trace]]:
        """Deletes a session and those of its subagents for good, and returns the places that may still hold its text.

        `erase` also clears the search indexes, the WAL and the undo files at once, which takes longer.
        """
        return cast(list[Trace], (yield from _call("delete_session", session_id=session_id, erase=erase))["traces"])

    def delete_owner(self, owner: str, *, erase: bool = False) -> Call[list[str]]:
        """Deletes every session of a user for good, frozen ones too, and returns their ids.

        With `erase`, each place that may still hold their text is logged as a warning.
        """
        report = yield from _call("delete_owner", owner=owner, erase=erase)
        for trace in report["traces"] if erase else ():
            logger.warning("not erased: %s", trace["message"])
        return cast(list[str], report["session_ids"])

    def end_session(self, session_id: str, reason: str) -> Call[None]:
        """Marks a session as ended, which makes it eligible for deletion by Hermes's retention."""
        yield from _call("end_session", session_id=session_id, reason=reason)

    def set_model(self, session_id: str, model: str) -> Call[None]:
        """Records a change of model. The next prune need not wait for regrowth, as there is no cache to protect."""
        yield from _call("set_model", session_id=session_id, model=model)

    def patch_model_config(self, session_id: str, patch: Mapping[str, Any]) -> Call[None]:
        """Sets keys of the session's `model_config`; None deletes one."""
        yield from _call("patch_model_config", session_id=session_id, model_config_patch=patch)

    def append(
        self, session_id: str, message: _AnyMessage, *, key: str | None = None, after: int | None = None
    ) -> Call[int]:
        """Appends one message and returns its row's id. See `append_batch`."""
        return (yield from self.append_batch(session_id, [message], key=key, after=after))[0]

    def append_batch(
        self, session_id: str, messages: Iterable[_AnyMessage], *, key: str | None = None, after: int | None = None
    ) -> Call[list[int]]:
        """Appends all of the messages or none, and returns their ids.

        If the session has had an append with this `key`, from any process, its ids are returned and nothing is written.
        With `after`, the last live message must have that id, or 0 if there is none; if not, `ConflictError` is raised.

        A `Store` needs no key to repeat a call that got no answer, as after Ctrl-C or `ChildDiedError`, if that is its
        next append to the session. An `AsyncStore` does.
        """
        if isinstance(messages, Mapping):
            raise InvalidInputError("`messages` is one message, not a list", "put it in a list, or use `append`")
        listed = [scrubbed(message) for message in messages]
        arguments = {"session_id": session_id, "messages": listed, "key": key, "after": after}
        params = encode_params(arguments)
        doubted, sent_at = self._in_doubt.pop(session_id, (None, 0.0))
        is_retry = doubted is not None and doubted == hash(params)
        sent_at = sent_at if is_retry else time.time()
        try:
            reply = yield Request(
                "append", encode_params(arguments | {"first_sent_at": sent_at}) if is_retry else params
            )
        except BaseException as error:
            is_unanswered = isinstance(error, ChildDiedError | UnavailableError) or not isinstance(error, SecateurError)
            if (is_retry or is_unanswered) and self._recognises_retries and key is None:
                self._in_doubt[session_id] = (hash(params), sent_at)
            raise
        self._guard.note_later(session_id, reply["ids"])
        return cast(list[int], reply["ids"])

    def messages(self, session_id: str, *, last: int | None = None, row_ids: bool = False) -> Call[list[Message]]:
        """The live transcript, or its `last` messages: what goes to the model.

        With `row_ids` each message has its `_row_id`, the surest way to name it in `rewrite_pruned_rows`.
        """
        listing = yield from _call("messages", session_id=session_id, last=last)
        if last is None:
            self._guard.note_read(session_id, listing["digest"], listing["ids"])
        else:
            self._guard.note_later(session_id, listing["ids"])
        return _messages_in(listing, row_ids)

    def full_history(self, session_id: str, *, row_ids: bool = False) -> Call[list[Message]]:
        """Every message once, in order: compacted ones too, with results in full, and without summaries."""
        return _messages_in((yield from _call("full_history", session_id=session_id)), row_ids)

    def system_prompt(self, session_id: str) -> Call[str | None]:
        """The text of the system message that the transcript starts with, or else the prompt kept outside it."""
        return cast(str | None, (yield from _call("system_prompt", session_id=session_id))["system_prompt"])

    def rewind(self, session_id: str, message_id: int, *, lease_holder: str | None = None) -> Call[int]:
        """Withdraws a live message and all later ones, and returns how many. Their rows are kept, but hidden."""
        result = yield from self._edit("rewind", session_id, message_id=message_id, lease_holder=lease_holder)
        return int(result["withdrawn"])

    def pop(self, session_id: str, *, lease_holder: str | None = None) -> Call[Message | None]:
        """Withdraws the last live message and returns it, if there is one."""
        return cast(Message | None, (yield from self._edit("pop", session_id, lease_holder=lease_holder))["message"])

    def prune(
        self,
        session_id: str,
        policy: Policy | None = None,
        *,
        current_tokens: int | None = None,
        lease_holder: str | None = None,
    ) -> Call[PruneReport]:
        """Replaces old, bulky tool results with stubs, if the policy says that it is time.

        Call it after each batch of results. `current_tokens` is the size of the whole prompt, if you know it.
        """
        how = {"policy": policy, "current_tokens": current_tokens, "lease_holder": lease_holder}
        return cast(PruneReport, (yield from self._edit("prune", session_id, **how)))

    def fit(
        self,
        session_id: str,
        budget: int,
        *,
        policy: Policy | None = None,
        summarize: Summarize | None = None,
        system_prompt: str | None = None,
        lease_holder: str | None = None,
    ) -> Call[FitReport]:
        """Brings the live transcript within `budget` tokens, or raises `OverBudgetError`. Call it before each request.

        It prunes if that leaves room to go on, and otherwise folds the older messages into a summary. `summarize` is
        your model: it gets a prompt, and returns prose for that summary. It runs with nothing locked, and if it fails,
        that is logged and the summary has no new prose. `system_prompt` replaces the prompt only if this call compacts.
        """
        how = {"budget": budget, "policy": policy, "system_prompt": system_prompt}
        require_summarizer(summarize)
        prose = None
        if summarize and (request := (yield from _call("summary_request", session_id=session_id, **how))["request"]):
            try:
                answer = yield lambda: summarize(request["prompt"])
                if inspect.iscoroutine(answer):
                    answer.close()
                    raise TypeError("an async `summarize` cannot be awaited in a synchronous call")
                # Unlike `str`, this fails on a None, whose name must not become the prose.
                prose = {"text": scrub(str.strip(answer)), "through": request["through"]}
            except Exception:
                logger.warning("summarize failed, so session %r gets no new prose", session_id, exc_info=True)
        return cast(
            FitReport, (yield from self._edit("fit", session_id, prose=prose, lease_holder=lease_holder, **how))
        )

    def plan(
        self,
        messages: Iterable[_AnyMessage],
        policy: Policy | None = None,
        *,
        current_tokens: int | None = None,
        rearm_tokens: int = 0,
    ) -> Call[PrunePlan]:
        """What a prune would change in a list that the caller holds. It reads and writes nothing."""
        how = {"policy": policy, "current_tokens": current_tokens, "rearm_tokens": rearm_tokens}
        return cast(PrunePlan, (yield from _call("plan", messages=[scrubbed(message) for message in messages], **how)))

    def rewrite_pruned_rows(
        self,
        session_id: str,
        changes: Iterable[tuple[_AnyMessage, _AnyMessage]],
        *,
        model_config_patch: Mapping[str, Any] | None = None,
        lease_holder: str | None = None,
    ) -> Call[int]:
        """Replaces each `(original, replacement)` in place, keeping a searchable twin, and counts the rows written.

        It raises `PruneRowUnresolvedError` or `PruneRowStaleError` before any write, and can safely be repeated.
        """
        pairs = [(scrubbed(original), scrubbed(replacement)) for original, replacement in changes]
        how = {"model_config_patch": model_config_patch, "lease_holder": lease_holder}
        try:
            return int((yield from self._edit("rewrite_pruned_rows", session_id, changes=pairs, **how))["rewritten"])
        except PruneRowUnresolvedError as refusal:
            self._guard.note_refusal(session_id, refusal, (original for original, _ in pairs))
            raise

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
    ) -> Call[int]:
        """Archives the live transcript, puts `messages` in its place, and returns the number of live rows.

        `held` is the transcript that they were made from, with row ids; if another writer has changed it, nothing
        is written. Rows above `watermark` stay live. The last `tail_count` messages are verbatim copies.

        As the fallback after `rewrite_pruned_rows` has refused, it needs no `held`: it raises `PruneRowStaleError`
        rather than undo another writer's edit, and keeps what another writer has appended since `messages`.
        """
        messages = [scrubbed(message) for message in messages]
        held = [scrubbed(message) for message in held]
        seen = None if any("_row_id" in message for message in held) else self._guard.to_check(session_id)
        if seen and seen.digest is None:
            listing = yield from _call("messages", session_id=session_id)
            self._guard.compare(session_id, listing["messages"], messages)
            seen = Seen(listing["digest"])
        result = yield from self._edit(
            "archive_and_compact",
            session_id,
            held_digest=seen and seen.digest,
            messages=messages,
            held=held,
            watermark=seen.last_id if seen and watermark is None else watermark,
            tail_count=tail_count,
            model_config_patch=model_config_patch,
            lease_holder=lease_holder,
        )
        return int(result["live_rows"])

    def handle(self, message: _AnyMessage) -> Call[str]:
        """The recall handle of this message's body, for use in a stub that you write yourself."""
        return str((yield from _call("handle", message=scrubbed(message)))["handle"])

    def recall(self, session_id: str, handle: str) -> Call[str]:
        """The text behind a handle from a stub, a summary or a hit. A list of parts comes back as JSON."""
        return str((yield from _call("recall", session_id=session_id, handle=handle))["content"])

    def recall_page(
        self, session_id: str, handle: str, *, offset: int = 0, max_chars: int = 8000, images: bool = False
    ) -> Call[RecalledPage]:
        """One page of that text: from the character at `offset`, up to `max_chars` once JSON-escaped.

        With `images`, a list of parts comes back as its text, and the page has the URLs of its `images`.
        """
        how = {"offset": offset, "max_chars": max_chars, "images": images or None}
        return cast(RecalledPage, (yield from _call("recall", session_id=session_id, handle=handle, **how)))

    def restore(
        self, session_id: str, handle: str | None = None, *, compaction: bool = False, lease_holder: str | None = None
    ) -> Call[RestoreReport]:
        """Puts one original, or all of them, back in the live transcript.

        With `compaction`, it undoes the latest compaction that `fit` made instead.
        """
        how = {"handle": handle, "compaction": compaction or None, "lease_holder": lease_holder}
        return cast(RestoreReport, (yield from self._edit("restore", session_id, **how)))

    def adopt_originals(self, session_id: str) -> Call[int]:
        """Copies to a branch each original that only an ancestor has, and returns how many it copied.

        Its stubs can then be recalled even if the ancestors are deleted. It can safely be repeated.
        """
        return int((yield from _call("adopt_originals", session_id=session_id))["adopted"])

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
        owner: str | None = None,
    ) -> Call[list[Hit]]:
        """Finds the titles and the live and archived messages that have every term, one hit each.

        With `frozen`, it searches the frozen sessions instead. `any` adds the best partial matches. `filter` has
        conditions on the sessions, such as `source`, `workspace` or `active_after`. With `owner`, only that user's
        sessions are searched.
        """
        wanted = [roles] if isinstance(roles, str) else list(roles)
        within = {
            "session_id": session_id,
            "roles": wanted,
            "limit": limit,
            "indexed_only": indexed_only,
            "owner": owner,
        }
        found = yield from _call("search_frozen" if frozen else "search", query=query, any=any, filter=filter, **within)
        return cast(list[Hit], found["hits"])

    def history_page(
        self,
        session_id: str,
        *,
        message_id: int | None = None,
        since: float | None = None,
        offset: int | None = None,
        max_chars: int = 8000,
    ) -> Call[Page]:
        """One page of a stored or frozen session's history as text.

        It starts at the first of these that applies: the character `offset`, the message, and the time `since`.
        """
        start = {"message_id": message_id, "since": since, "offset": offset}
        return cast(Page, (yield from _call("history_page", session_id=session_id, max_chars=max_chars, **start)))

    def _edit(self, method: str, session_id: str, **params: object) -> Call[Any]:
        result = yield from _call(method, session_id=session_id, **params)
        if method not in ("prune", "fit") or result["edits"] or result.get("compacted"):
            self._guard.note_own_edit(session_id)
        return result
