"""Lost connections and lost servers."""

import asyncio
import json
import os
import subprocess
import sys

import pytest
from package_support import conversation
from servers import Cutter, Server
from support import ROOT

from secateur import AsyncStore, Store, UnavailableError

HELLO = {"role": "user", "content": "hello"}


@pytest.mark.parametrize("cut", Cutter.CUTS)
def test_every_write_happens_once_when_its_commit_is_cut(server, schema, cut):
    with Cutter(server) as cutter:

        def cut_once(call, *arguments, **options):
            cuts = iter([cut])
            cutter.choose = lambda: next(cuts, None)
            result = call(*arguments, **options)
            assert next(cuts, None) is None
            return result

        with cut_once(Store, cutter.url(schema=schema, reply_timeout=1)) as store:
            cut_once(store.create_session, "s", owner="ada")
            assert cut_once(store.append_batch, "s", [*conversation(20), HELLO, HELLO]) == list(range(1, 44))
            assert cut_once(store.pop, "s") == HELLO
            assert cut_once(store.fit, "s", 5000)["compacted"]
            fork = cut_once(store.fork, "s")
            assert store.full_history(fork) == store.full_history("s") == [*conversation(20), HELLO]
            assert sorted(cut_once(store.delete_owner, "ada")) == sorted([fork, "s"])
            assert store.list_sessions() == []


def test_a_write_in_doubt_says_so_and_can_be_repeated_once_the_server_is_back():
    with Server() as server, Cutter(server) as cutter, Store(cutter.url(reconnect_timeout=1)) as store:
        store.create_session("s")
        cutter.choose = lambda: server.kill() or "before"
        with pytest.raises(UnavailableError, match="may or may not have been committed"):
            store.append("s", HELLO)
        with pytest.raises(UnavailableError):
            store.messages("s")
        cutter.choose = lambda: None
        server.start()
        store.append("s", HELLO)
        assert store.messages("s") == [HELLO]


def test_calls_wait_for_a_restart_and_commits_are_synced_even_where_the_server_is_set_not_to():
    async def talk(server):
        async with AsyncStore(server.url(pool_size=2)) as store:
            sessions = await asyncio.gather(*(store.create_session(f"s{number}") for number in range(20)))
            await asyncio.gather(*(store.append(session, HELLO) for session in sessions))
            assert server.sql("SELECT count(*) <= 2 FROM pg_stat_activity WHERE application_name = 'secateur'") == "t"
            server.kill()
            reads = asyncio.gather(*map(store.messages, sessions))
            await asyncio.to_thread(server.start)
            assert await reads == [[HELLO]] * 20

    with Server(synchronous_commit="off", wal_writer_delay="10s") as server:
        asyncio.run(talk(server))


def test_a_fleet_loses_nothing_through_restarts_cuts_and_a_promotion():
    command = [sys.executable, ROOT / "tests" / "faults" / "fleet.py", "--seconds", "8", "--pause", "3"]
    env = os.environ | {"PYTHONPATH": f"{ROOT / 'python'}:{ROOT / 'tests'}"}
    report = json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout)
    assert report["acknowledged"] > 50 and report["promotions"] and report["cuts"]
