"""Applies the stubs and the summary of a stored transcript to the request that a framework is about to send."""

from collections.abc import Hashable, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from .._types import Message


class Changes(NamedTuple):
    """By position in the request."""

    stored: dict[int, Message]
    """The live message, whose body may be a stub."""
    folded: set[int]
    """The messages to leave out."""
    summaries: dict[int, list[Message]]
    """What goes before that position, which may be the end."""


def align(given: Sequence[Hashable], live: Sequence[Hashable | None]) -> dict[int, int]:
    """Pairs positions in `given` with positions in `live` that have the same key, in order. None pairs with nothing."""
    pairs, at = {}, len(given) - 1
    # Usually all of `live` is in `given`. Of equal messages a compaction keeps the latest, so go backwards.
    for place, key in reversed([(place, key) for place, key in enumerate(live) if key is not None]):
        while at >= 0 and given[at] != key:
            at -= 1
        if at < 0:
            blocks = SequenceMatcher(None, given, live, autojunk=False).get_matching_blocks()
            return {block.a + step: block.b + step for block in blocks for step in range(block.size)}
        pairs[at] = place
        at -= 1
    return dict(reversed(pairs.items()))


def changes_for(
    given: Sequence[Hashable], may_be_folded: Sequence[bool], live: list[Message], keys: Sequence[Hashable | None]
) -> Changes:
    """`given` has the keys of the request's messages, and `keys` those of `live`, with None for a summary."""
    pairs = align(given, keys)
    stored = {at: live[place] for at, place in pairs.items()}
    folded = {at for at, may in enumerate(may_be_folded) if may and at not in pairs} if None in keys else set()
    summaries: dict[int, list[Message]] = {}
    if folded:
        for place in (place for place, key in enumerate(keys) if key is None):
            after = max((at for at, paired in pairs.items() if paired < place), default=-1)
            before = min((at for at, paired in pairs.items() if paired > place), default=len(given))
            at = min((at for at in folded if after < at < before), default=after + 1)
            summaries.setdefault(at, []).append(live[place])
    return Changes(stored, folded, summaries)
