"""`AsyncStore`, and the concurrent mode of the server behind it."""

import asyncio
import fcntl
import inspect
import json
import os
import signal
import sqlite3
import subprocess
import threading
from contextlib import closing

import pytest
from package_support import conversation
from support import BINARY, query

from secateur import AsyncStore, ChildDiedError, ConflictError, NotFoundError, SecateurError, Store


def said(text):
    return {"role": "user", "content": str(text)}


def talk(address, conversation):
    async def run():
        async with AsyncStore(address) as store:
            return await asyncio.wait_for(conversation(store), 120)

    return asyncio.run(run())


def pid_of(store):
    return store._child._channels[0].process.popen.pid


def test_it_has_the_methods_of_the_blocking_store():
    names = [name for name in dir(Store) if not name.startswith("_") and name != "path"]
    assert len(names) > 25 and set(names) == {name for name in dir(AsyncStore) if not name.startswith("_")} - {"path"}
    for name in names:
        blocking, awaitable = getattr(Store, name), getattr(AsyncStore, name)
        assert inspect.iscoroutinefunction(awaitable) and inspect.signature(awaitable) == inspect.signature(blocking)


def test_calls_on_each_session_keep_their_order_and_start_no_thread(address):
    async def chats(store):
        sessions, threads = [f"s{number}" for number in range(20)], threading.active_count()
        calls = [store.create_session(session) for session in sessions]
        for number in range(12):
            calls += [store.pop(it) if number % 4 == 3 else store.append(it, said(number)) for it in sessions]
        calls += [store.append("nobody", said(0)), store.append("s0", {"no": "role"}), *map(store.messages, sessions)]
        results = await asyncio.gather(*calls, return_exceptions=True)
        assert results[-20:] == [[said(number) for number in (0, 1, 4, 5, 8, 9)]] * 20
        assert [error.kind for error in results if isinstance(error, Exception)] == ["not_found", "invalid_input"]
        assert threading.active_count() == threads

    talk(address, chats)


def test_owners_forks_keys_and_conditions(address):
    async def chat(store):
        await store.create_session("s", owner="ada", title="New chat")
        await store.create_session("other", owner="bob", title="New chat")
        first = await store.append("s", said("rose"), key="k", after=0)
        with Store(address) as worker:
            assert worker.append("s", said("rose"), key="k", after=0) == first
        racing = [store.append("s", said(number), after=first) for number in range(2)]
        assert isinstance((await asyncio.gather(*racing, return_exceptions=True))[1], ConflictError)
        fork = await store.fork("s", first)
        assert await store.messages(fork) == [said("rose")]
        assert [len(await store.search("rose", owner=owner)) for owner in ("ada", "bob")] == [2, 0]
        assert [entry["id"] for entry in await store.list_sessions(owner="ada")] == [fork, "s"]
        with pytest.raises(NotFoundError):
            await store.history_page("oth")
        assert sorted(await store.delete_owner("ada")) == sorted([fork, "s"])

    talk(address, chat)


def test_fit_awaits_the_callers_model_while_other_calls_go_on(address):
    async def chat(store):
        async def summarize(prompt):
            await store.append("s", said("meanwhile"))
            return "The build went well."

        await store.append_batch(await store.create_session("s"), conversation(60))
        assert (await store.fit("s", 3000, summarize=summarize))["summarized"]
        assert await store.full_history("s") == [*conversation(60), said("meanwhile")]

    talk(address, chat)


def test_searches_that_do_not_end_hold_up_no_append(store):
    """A search of frozen sessions waits while the cold file is locked."""
    store.end_session(store.create_session("cold"), "done")
    store.release()
    subprocess.run([BINARY, "--db", store.path, "--yes", "sessions", "freeze", "cold"], check=True, capture_output=True)

    async def chat(client):
        with open(f"{store.path}.cold") as cold:
            fcntl.flock(cold, fcntl.LOCK_EX)
            searches = [asyncio.ensure_future(client.search("x", frozen=True, session_id="cold")) for _ in range(10)]
            searches.append(asyncio.ensure_future(client.search("x", session_id="s")))
            await asyncio.sleep(0.2)
            for number in range(5):
                await client.append("s", said(number))
            assert len(await client.messages("s")) == 5 and not any(search.done() for search in searches)
        assert await asyncio.gather(*searches) == [[]] * 11

    talk(store.path, chat)


def test_appends_that_wait_share_a_commit_and_none_returns_before_it(store):
    async def chat(client):
        sessions = [await client.create_session() for _ in range(40)]
        with closing(sqlite3.connect(store.path, isolation_level=None)) as holder:
            holder.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            holder.execute("BEGIN IMMEDIATE")
            appends = [asyncio.ensure_future(client.append(session, said("hello"))) for session in sessions]
            await asyncio.sleep(0.5)
            assert not any(append.done() for append in appends)
            holder.execute("ROLLBACK")
            await asyncio.gather(*appends)
            frames = store.path.with_name("state.db-wal").read_bytes()[32:]
            commits = sum(frames[at + 4 : at + 8] != bytes(4) for at in range(0, len(frames), 24 + 4096))
        assert 1 <= commits <= 2 and query(store.path, "SELECT count(*) FROM messages") == [(40,)]

    talk(store.path, chat)


def test_a_flood_waits_in_the_client_and_a_cancelled_call_is_whole_or_absent(store):
    batches = [[said(f"{number} " + "." * 500_000), said(number)] for number in range(90)]

    async def chat(client):
        with closing(sqlite3.connect(store.path, isolation_level=None)) as holder:
            holder.execute("BEGIN IMMEDIATE")
            appends = [asyncio.ensure_future(client.append_batch("s", batch)) for batch in batches]
            await asyncio.sleep(3)
            for append in appends:
                append.cancel()
            await asyncio.wait(appends)
            holder.execute("ROLLBACK")
        stored = await client.messages("s")
        # The server takes in 32 MiB, and the pipe a little more.
        assert (
            2 <= len(stored) <= 2 * 70 and stored == [message for batch in batches for message in batch][: len(stored)]
        )
        assert len(stored) % 2 == 0

    talk(store.path, chat)


def test_a_child_that_dies_fails_its_calls_and_is_replaced(address):
    async def chat(store):
        await store.create_session("s")
        os.kill(pid_of(store), signal.SIGSTOP)
        calls = asyncio.gather(store.append("s", said(1)), store.messages("s"), return_exceptions=True)
        await asyncio.sleep(0.05)
        os.kill(pid_of(store), signal.SIGKILL)
        assert [type(error) for error in await calls] == [ChildDiedError] * 2
        await store.append("s", said(1))
        assert await store.messages("s") == [said(1)]

    talk(address, chat)


def test_one_store_serves_loops_in_turn_and_side_by_side_and_ends_its_child(tmp_path):
    store = AsyncStore(tmp_path / "state.db")
    asyncio.run(store.create_session("s"))
    first = pid_of(store)
    asyncio.run(store.append("s", said(0)))
    assert pid_of(store) == first

    async def append_some():
        for number in range(20):
            await store.append("s", said(number))

    threads = [threading.Thread(target=asyncio.run, args=[append_some()]) for _ in range(3)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert len(asyncio.run(store.messages("s"))) == 61
    asyncio.run(store.close())
    assert not os.path.exists(f"/proc/{first}")
    with pytest.raises(SecateurError, match="closed"):
        asyncio.run(store.messages("s"))


def test_a_store_that_cannot_be_opened_fails_every_call_with_the_cause(tmp_path):
    (tmp_path / "notes").write_text("no store " * 100)
    for store, kind in [
        (AsyncStore(tmp_path / "notes"), "not_a_store"),
        (AsyncStore(tmp_path / "x", create=False), "not_found"),
    ]:
        for call in (store.__aenter__, store.create_session):
            with pytest.raises(SecateurError) as caught:
                asyncio.run(call())
            assert caught.value.kind == kind


def test_the_concurrent_server_answers_all_before_it_ends_and_refuses_what_is_malformed(store):
    def request(id, method, **params):
        return json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params})

    lines = [request(number, "append", session_id="s", messages=[said(number)]) for number in range(2000)]
    lines += ["", "{", f"[{lines[0]}]", request("a", "nothing"), request("b", "append", session_id=5)]
    done = subprocess.run(
        [BINARY, "--db", store.path, "rpc", "--concurrent"], input="\n".join(lines).encode(), capture_output=True
    )
    replies = [json.loads(line) for line in done.stdout.splitlines()]
    kinds = sorted(reply["error"]["data"]["kind"] for reply in replies if "error" in reply)
    assert kinds == ["invalid_params", "invalid_request", "parse_error", "unknown_method"]
    assert (done.returncode, len(replies), store.messages("s")) == (0, 2004, [said(number) for number in range(2000)])


def test_a_message_like_one_whose_append_was_cancelled_is_no_retry(address):
    async def chat(store):
        await store.create_session("s")
        cancelled = asyncio.ensure_future(store.append("s", said("yes")))
        await asyncio.sleep(0)
        cancelled.cancel()
        await asyncio.wait([cancelled])
        await store.append("s", said("yes"))
        assert await store.messages("s") == [said("yes")] * 2

    talk(address, chat)


def test_deleting_an_owner_wins_against_their_appends_and_forks(address):
    async def keep_writing(store):
        while True:
            await store.append("s", said("more"))

    async def chat(store):
        for _ in range(5):
            await store.append_batch(await store.create_session("s", owner="ada"), conversation(20))
            calls = [keep_writing(store), store.fork("s"), store.delete_owner("ada")]
            writing, _, deleted = await asyncio.gather(*calls, return_exceptions=True)
            assert isinstance(writing, NotFoundError) and "s" in deleted
            assert await store.list_sessions(all=True) == []

    talk(address, chat)
