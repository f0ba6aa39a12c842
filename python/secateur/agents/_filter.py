"""Shortens a request during a run. The runner reads its session only at the start, and then keeps a list of its own."""

from collections.abc import Hashable

from .._adapters import chat
from .._adapters.request import changes_for
from .._adapters.settings import Conversation
from .._calls import Call
from .._types import Message
from ._items import Item, items_of, outputs_of, to_message, with_outputs


def _key(message: Message) -> Hashable:
    """An output is known by its call, since its body may be a stub in one place and not in another."""
    return chat.call_ids(message) or chat.digest(message)


class InputFilter:
    def __init__(self) -> None:
        # The keys of all that is stored. They are read again only after a compaction.
        self._summaries: list[Item] | None = None
        self._stored: set[Hashable] = set()

    def shorten(self, conversation: Conversation, items: list[Item], instructions: str | None) -> Call[list[Item]]:
        live = items_of((yield from conversation.calls.messages(conversation.id)))
        if conversation.settings.budget is not None:
            messages = [to_message(item) for item in items]
            shortened, others = yield from self._folded(conversation, items, messages, live)
            # An agent that runs as a tool inherits this filter, but not the conversation.
            if len(others) == len(items):
                return items
            system = [{"role": "system", "content": instructions}] if instructions else []
            report = yield from conversation.fit(system + others)
            if report and (report["edits"] or report["compacted"]):
                live = items_of((yield from conversation.calls.messages(conversation.id)))
                shortened, _ = yield from self._folded(conversation, items, messages, live)
            items = shortened
        return with_outputs(items, {call: body for call, body in outputs_of(live).items() if chat.stub_handle(body)})

    def _folded(
        self, conversation: Conversation, items: list[Item], messages: list[Message], live: list[Item]
    ) -> Call[tuple[list[Item], list[Message]]]:
        """The items with the summary in place of the folded ones, and those of them that are not stored."""
        summaries = [item for item in live if chat.is_summary(item)]
        live_keys = [None if chat.is_summary(item) else _key(to_message(item)) for item in live]
        keys = [_key(message) for message in messages]
        # A streamed run stores its input only after this filter, and that input may repeat an earlier message.
        end = len(items)
        while (
            end and messages[end - 1]["role"] in ("user", "system", "developer") and not chat.is_summary(items[end - 1])
        ):
            end -= 1
        known = set(live_keys)
        may_have_folded = any(
            key not in known and not chat.is_summary(it) for key, it in zip(keys[:end], items, strict=False)
        )
        if summaries and summaries != self._summaries and may_have_folded:
            history = yield from conversation.calls.full_history(conversation.id)
            self._summaries, self._stored = summaries, {_key(to_message(item)) for item in items_of(history)}
        known |= self._stored
        may_be_folded = [at < end and (key in known or chat.is_summary(items[at])) for at, key in enumerate(keys)]
        changes = changes_for(keys, may_be_folded, live, live_keys)
        shortened = []
        for at, item in enumerate(items):
            shortened += changes.summaries.get(at, [])
            if at not in changes.folded:
                shortened.append(item)
        others = [it for at, it in enumerate(messages) if at not in changes.stored and at not in changes.folded]
        return shortened + changes.summaries.get(len(items), []), others
