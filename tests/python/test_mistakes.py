"""What a caller's usual mistakes lead to, and the tools for an `AsyncStore`."""

import asyncio
import json
from contextlib import nullcontext

import pytest
from package_support import conversation

from secateur import (
    AsyncStore,
    AsyncTools,
    InvalidInputError,
    Policy,
    PruneRowStaleError,
    PruneRowUnresolvedError,
    Store,
    Tools,
)


@pytest.fixture
def writers(address):
    with Store(address) as ours, Store(address) as other:
        ours.create_session("s", owner="ann")
        ours.append_batch("s", conversation(2))
        yield ours, other


def shorten(store, held, original):
    """The handler that most people write."""
    stub = held[2] | {"content": "[our stub]"}
    try:
        store.rewrite_pruned_rows("s", [(original, stub)])
    except PruneRowUnresolvedError:
        store.archive_and_compact("s", [*held[:2], stub, *held[3:]])


def edit(store, at):
    message = store.messages("s", row_ids=True)[at]
    store.rewrite_pruned_rows("s", [(message, message | {"content": "[their edit]"})])


def bodies(store):
    return [message["content"] for message in store.messages("s")]


@pytest.mark.parametrize("row_ids", [False, True])
def test_falling_back_after_a_stale_row_does_not_undo_the_other_edit(writers, row_ids):
    ours, other = writers
    held = ours.messages("s", row_ids=row_ids)
    edit(other, 2)
    with pytest.raises(PruneRowStaleError, match="'s'"):
        shorten(ours, held, held[2])
    assert bodies(other)[2] == "[their edit]"
    held = ours.messages("s", row_ids=row_ids)
    shorten(ours, held, held[2])
    assert bodies(other)[2] == "[our stub]"


def test_held_messages_without_row_ids_do_not_switch_the_guard_off(writers):
    ours, other = writers
    held = ours.messages("s")
    edit(other, 2)
    with pytest.raises(PruneRowUnresolvedError):
        ours.rewrite_pruned_rows("s", [(held[2], held[2] | {"content": "[our stub]"})])
    with pytest.raises(PruneRowStaleError):
        ours.archive_and_compact("s", [*held[:2], held[2] | {"content": "[our stub]"}, *held[3:]], held=held)
    assert bodies(other)[2] == "[their edit]"


def test_falling_back_after_an_unmatched_row_does_not_undo_an_edit_of_another_row(writers):
    ours, other = writers
    held = ours.messages("s")
    edit(other, 4)
    with pytest.raises(PruneRowStaleError):
        shorten(ours, held, held[2] | {"tool_call_id": "unknown"})
    assert bodies(other)[4] == "[their edit]"


@pytest.mark.parametrize("edited", [2, 4, None])
def test_a_list_that_was_never_read_from_the_store_is_guarded_too(writers, edited):
    ours, other = writers
    held = conversation(2)
    original = held[2] if edited == 2 else held[2] | {"tool_call_id": "unknown"}
    if edited:
        edit(other, edited)
    with pytest.raises(PruneRowStaleError) if edited else nullcontext():
        shorten(ours, held, original)
    assert bodies(other)[edited or 2] == ("[their edit]" if edited else "[our stub]")


@pytest.mark.parametrize("appender", [0, 1], ids=["own append", "other's append"])
def test_falling_back_works_if_nothing_was_edited_and_keeps_a_later_message(writers, appender):
    ours, other = writers
    held = ours.messages("s")
    writers[appender].append("s", {"role": "user", "content": "later"})
    held += [{"role": "user", "content": "later"}] if appender == 0 else []
    shorten(ours, held, held[2] | {"tool_call_id": "unknown"})
    assert bodies(other)[2:] == ["[our stub]", None, held[4]["content"], "later"]


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda store: store.prune("s", Policy(prune_token=1)), r"policy\.prune_token"),
        (lambda store: store.prune("s", {"prices": {"reed": 1}}), r"policy\.prices\.reed"),
        (lambda store: store.plan([], {"strategy": "cheap"}), r"policy\.strategy.*cheap"),
        (lambda store: store.fit("s", "8k"), "budget"),
        (lambda store: store.fit("s", 8000, summarize="a-model"), "`summarize` is str"),
        (lambda store: store.search("x", filter={"sorce": "cli"}), r"filter\.sorce"),
        (lambda store: store.list_sessions(all="no"), "all"),
        (lambda store: store.append_batch("s", {"role": "user"}), "one message, not a list"),
        (lambda store: store.append_batch("s", [{"role": "user"}, {"content": "x"}]), r"messages\[1\]"),
        (
            lambda store: store.append("s", {"role": "user", "content": [{"a": {1}}]}),
            r"\['content'\]\[0\]\['a'\] is not",
        ),
        (lambda store: store.patch_model_config("s", {"heat": float("nan")}), r"\['heat'\]"),
        (lambda store: Tools(store, "s", "openai"), "'openai'"),
        (lambda store: AsyncTools(store, "s", "anthropic"), "`store` is Store"),
        (lambda store: Tools(AsyncStore(store.path), "s", "anthropic"), "AsyncTools"),
    ],
)
def test_a_mistyped_argument_is_named(store, call, named):
    with pytest.raises(InvalidInputError, match=named):
        call(store)


def test_the_tools_answer_alike_on_both_clients_and_only_for_the_owner(writers, address):
    async def ask(owner, name, arguments):
        async with AsyncStore(address) as store:
            reply = await AsyncTools(store, "s", "anthropic", owner=owner).call(name, arguments)
        assert reply == Tools(writers[0], "s", "anthropic", owner=owner).call(name, arguments)
        return json.loads(reply)

    [hit] = asyncio.run(ask("ann", "search", {"query": "output1"}))["hits"]
    assert asyncio.run(ask("ann", "recall", hit))["content"].startswith("output1 of the build")
    for call in [("search", {"query": "output1"}), ("recall", hit), ("recall", {"handle": "at:1:0"})]:
        assert asyncio.run(ask("bob", *call)) == {"error": "this user has no session 's'"}
