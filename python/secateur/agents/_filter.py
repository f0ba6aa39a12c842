"""Shortens a request during a run. The runner reads its session only at the start, and then keeps a list of its own."""

from collections.abc import Hashable
from contextlib import suppress

from .._adapters import chat
from .._adapters.request import changes_for
from .._adapters.settings import Conversation
from .._calls import Call
from .._errors import NotFoundError
from .._types import Message
from ._items import HOSTED_MCP_KINDS, Item, items_of, shell_text, to_chat

_PROMPT_ROLES = ("user", "system", "developer")


def _key(item: Item) -> Hashable:
    """An output is known by its call, since its body may be a stub in one place and not in another."""
    message = to_chat(item)
    if calls := chat.call_ids(message):
        # Some providers number the calls of each run from the start.
        return (*calls, chat.digest(message)) if "tool_calls" in message else calls
    # The runner may drop an item's id.
    if message["content"] and item.get("type") not in HOSTED_MCP_KINDS:
        return chat.digest(message)
    return chat.hash_of(chat.as_text(sorted((item | {"id": ""}).items())))


def _outputs_by_call(items: list[Item]) -> dict[Hashable, int]:
    """The position of each output, by its call and by how many equal calls come after that one."""
    calls: dict[object, Hashable] = {}
    answered: dict[Hashable, list[int]] = {}
    for at, item in enumerate(items):
        if "output" in item and "call_id" in item:
            answered.setdefault(calls.get(item["call_id"], item["call_id"]), []).append(at)
        elif "call_id" in item:
            calls[item["call_id"]] = _key(item)
    return {(call, later): at for call, places in answered.items() for later, at in enumerate(reversed(places))}


def _with_stubs(items: list[Item], live: list[Item]) -> list[Item]:
    stored, shortened = _outputs_by_call(live), list(items)
    for call, at in _outputs_by_call(items).items():
        if call in stored and chat.stub_handle(shell_text(body := live[stored[call]]["output"]) or body):
            shortened[at] = items[at] | {"output": body}
    return shortened


def _end_of_history(items: list[Item]) -> int:
    """A streamed run stores its input only after the filter, and that input may repeat a folded message."""
    end = len(items)
    while end and items[end - 1].get("role") in _PROMPT_ROLES and not chat.is_summary(items[end - 1]):
        end -= 1
    return end


class InputFilter:
    def __init__(self) -> None:
        # The keys of the items that were seen in the store, and the summary at the last reading of the whole history.
        self._stored: set[Hashable] = set()
        self._summaries: list[Item] | None = None
        self.was_used = False
        self.read: list[Item] = []
        """The items that the runner last read from the session."""

    def shorten(self, conversation: Conversation, items: list[Item], instructions: str | None) -> Call[list[Item]]:
        self.was_used = True
        live: list[Item] = []
        # A streamed run has not yet created its session, and its first input must fit too.
        with suppress(NotFoundError):
            if conversation.owner is not None:
                yield from conversation.info()
            live = items_of((yield from conversation.calls.messages(conversation.id)))
        if conversation.settings.budget is not None:
            keys = [_key(item) for item in items]
            shortened, others = yield from self._folded(conversation, items, keys, live)
            if not self._continues(items, keys, live):
                return items
            system = [{"role": "system", "content": instructions}] if instructions else []
            report = yield from conversation.fit(system + others)
            if report and (report["edits"] or report["compacted"]):
                live = items_of((yield from conversation.calls.messages(conversation.id)))
                shortened, _ = yield from self._folded(conversation, items, keys, live)
            items = shortened
        return _with_stubs(items, live)

    def _continues(self, items: list[Item], keys: list[Hashable], live: list[Item]) -> bool:
        """Whether the request is this session's. An agent that runs as a tool inherits the filter, but not the session.

        Its input may repeat the user's words, and its remarks the assistant's, so calls are the best evidence.
        """
        if any(map(chat.is_summary, items)):
            return True
        calls = [key for key, item in zip(keys, items, strict=True) if "call_id" in item and "output" not in item]
        answers = [key for key, item in zip(keys, items, strict=True) if item.get("role") not in _PROMPT_ROLES]
        if answers:
            return not live or not self._stored.isdisjoint(calls or answers)
        return _end_of_history(live) == 0 or self._length_of_read(items) > 0

    def _length_of_read(self, items: list[Item]) -> int:
        """How many items the runner has read, if the request starts with them."""
        return len(self.read) if items[: len(self.read)] == self.read else 0

    def _folded(
        self, conversation: Conversation, items: list[Item], keys: list[Hashable], live: list[Item]
    ) -> Call[tuple[list[Item], list[Message]]]:
        """The items with the summary in place of the folded ones, and those of them that are not stored."""
        summaries = [item for item in live if chat.is_summary(item)]
        live_keys = [None if chat.is_summary(item) else _key(item) for item in live]
        # The user may paste a summary as the new prompt.
        is_pasted = items and chat.is_summary(items[-1]) and items[-1] not in summaries
        end, known = _end_of_history(items[:-1] if is_pasted else items), self._stored
        # After runs that failed, the history itself ends in prompts.
        end = max(end, self._length_of_read(items))
        known.update(live_keys)
        unknown = [at for at in range(end) if keys[at] not in known and not chat.is_summary(items[at])]
        if unknown and summaries and summaries != self._summaries:
            history = yield from conversation.calls.full_history(conversation.id)
            self._summaries = summaries
            known.update(map(_key, items_of(history)))
        may_be_folded = [at < end and (key in known or chat.is_summary(items[at])) for at, key in enumerate(keys)]
        changes = changes_for(keys, may_be_folded, live, live_keys)
        shortened = []
        for at, item in enumerate(items):
            shortened += changes.summaries.get(at, [])
            if at not in changes.folded:
                shortened.append(item)
        others = [to_chat(it) for at, it in enumerate(items) if at not in changes.stored and at not in changes.folded]
        return shortened + changes.summaries.get(len(items), []), others
