"""Shortens a request during a run. The runner reads its session only at the start, and then keeps a list of its own."""

from collections.abc import Hashable

from .._adapters import chat
from .._adapters.request import changes_for
from .._adapters.settings import Conversation
from .._calls import Call
from .._types import Message
from ._items import Item, items_of, outputs_of, shell_text, to_chat, with_outputs


def _key(item: Item) -> Hashable:
    """An output is known by its call, since its body may be a stub in one place and not in another."""
    message = to_chat(item)
    if calls := chat.call_ids(message):
        return calls
    # The runner may drop an item's id.
    return (
        chat.digest(message) if message["content"] else chat.hash_of(chat.as_text(sorted((item | {"id": ""}).items())))
    )


def _end_of_history(items: list[Item]) -> int:
    """A streamed run stores its input only after the filter, and that input may repeat a folded message."""
    end = len(items)
    while end and items[end - 1].get("role") in ("user", "system", "developer") and not chat.is_summary(items[end - 1]):
        end -= 1
    return end


class InputFilter:
    def __init__(self) -> None:
        # The keys of the items that were seen in the store, and the summary at the last reading of the whole history.
        self._stored: set[Hashable] = set()
        self._summaries: list[Item] | None = None
        self.was_used = False

    def shorten(self, conversation: Conversation, items: list[Item], instructions: str | None) -> Call[list[Item]]:
        self.was_used = True
        live = items_of((yield from conversation.calls.messages(conversation.id)))
        if conversation.settings.budget is not None:
            keys = [_key(item) for item in items]
            shortened, others = yield from self._folded(conversation, items, keys, live)
            # An agent that runs as a tool inherits this filter, but not the conversation.
            if len(others) == len(items):
                return items
            system = [{"role": "system", "content": instructions}] if instructions else []
            report = yield from conversation.fit(system + others)
            if report and (report["edits"] or report["compacted"]):
                live = items_of((yield from conversation.calls.messages(conversation.id)))
                shortened, _ = yield from self._folded(conversation, items, keys, live)
            items = shortened
        stubs = {call: body for call, body in outputs_of(live).items() if chat.stub_handle(shell_text(body) or body)}
        return with_outputs(items, stubs)

    def _folded(
        self, conversation: Conversation, items: list[Item], keys: list[Hashable], live: list[Item]
    ) -> Call[tuple[list[Item], list[Message]]]:
        """The items with the summary in place of the folded ones, and those of them that are not stored."""
        summaries = [item for item in live if chat.is_summary(item)]
        live_keys = [None if chat.is_summary(item) else _key(item) for item in live]
        end, known = _end_of_history(items), self._stored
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
