#!/usr/bin/env python3
"""Eight processes write through PgBouncer while the server is killed, connections are cut and a standby is promoted.

    PYTHONPATH=python:tests tests/faults/fleet.py --seconds 600

Afterwards every acknowledged message must be stored once, in order. It prints what happened as JSON.
"""

import argparse
import itertools
import json
import multiprocessing
import random
import time
from collections import Counter
from contextlib import ExitStack

from servers import Bouncer, Cutter, Server
from support import secateur

from secateur import BusyError, ConflictError, Store, UnavailableError

WORKERS = 8
BUDGET = 6000


def until_answered(call, *arguments, **options):
    while True:
        try:
            return call(*arguments, **options)
        except (UnavailableError, BusyError):
            time.sleep(0.1)


def turn(name, number):
    function = {"name": "terminal", "arguments": "{}"}
    return [
        {"role": "user", "content": f"{name} asks {number}"},
        {"role": "assistant", "content": None, "tool_calls": [{"id": f"c{number}", "function": function}]},
        {"role": "tool", "tool_call_id": f"c{number}", "content": f"{name} line {number}\n" * 100},
    ]


def work(url, name, stop, results):
    """Appends without a key to its own session, with one to a shared session, and on a condition to a contested one."""
    won, compactions = [], 0
    with until_answered(Store, url) as store:
        for number in itertools.count():
            if stop.is_set():
                break
            until_answered(store.append_batch, name, turn(name, number))
            compactions += until_answered(store.fit, name, BUDGET)["compacted"]
            said = {"role": "user", "content": f"{name} {number}"}
            until_answered(store.append, "shared", said, key=said["content"])
            if number % 10 == 0:
                [last] = until_answered(store.messages, "contested", last=1, row_ids=True)
                claim = {"role": "user", "content": str(int(last["content"]) + 1), "by": name}
                try:
                    until_answered(store.append, "contested", claim, key=said["content"], after=last["_row_id"])
                    won.append(claim)
                except ConflictError:
                    pass
    results.put((name, number, won, compactions))


def verify(url, results):
    with Store(url) as store:
        shared = [message["content"] for message in store.messages("shared")]
        contested = store.messages("contested")
        assert [int(message["content"]) for message in contested] == list(range(len(contested)))
        for name, turns, won, _ in results:
            assert store.full_history(name) == [message for number in range(turns) for message in turn(name, number)]
            assert [text for text in shared if text.startswith(name)] == [f"{name} {it}" for it in range(turns)]
            assert [message for message in contested if message.get("by") == name] == won
    assert secateur(url, "sessions", "check")["findings"] == []
    return 4 * sum(turns for _, turns, _, _ in results) + len(contested) - 1


def run(seconds, release="15", pause=10.0, seed=1):
    chance, events = random.Random(seed), Counter()
    with ExitStack() as stack:

        def start(follows=None):
            return stack.enter_context(Server(release, follows, synchronous_standby_names="*"))

        primary = start()
        standby = start(primary)
        bouncer = stack.enter_context(Bouncer(primary))
        cutter = stack.enter_context(Cutter(bouncer))
        names = [f"worker{number}" for number in range(WORKERS)]
        with Store(bouncer.url()) as store:
            for session in [*names, "shared", "contested"]:
                store.create_session(session)
            store.append("contested", {"role": "user", "content": "0"})
        cutter.choose = lambda: chance.choice(Cutter.CUTS) if chance.random() < 0.03 else None

        context = multiprocessing.get_context("spawn")
        stop, queue = context.Event(), context.Queue()
        workers = [context.Process(target=work, args=(cutter.url(), it, stop, queue), daemon=True) for it in names]
        for worker in workers:
            worker.start()
        deadline = time.monotonic() + seconds
        for fault in itertools.cycle(["restarts", "promotions", "ended_backends", "restarts"]):
            time.sleep(pause * chance.uniform(0.5, 1.5))
            assert all(worker.is_alive() for worker in workers), "a worker has failed"
            if time.monotonic() > deadline and len(events) == 3:
                break
            events[fault] += 1
            if fault == "ended_backends":
                primary.sql(
                    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'secateur'"
                )
                continue
            primary.kill()
            if fault == "restarts":
                primary.start()
            else:
                standby.sql("SELECT pg_promote()")
                bouncer.point_at(standby)
                primary, standby = standby, start(standby)
        stop.set()
        results = [queue.get(timeout=120) for _ in workers]
        acknowledged = verify(primary.url(), results)
    compactions = sum(result[-1] for result in results)
    return {"acknowledged": acknowledged, "compactions": compactions, **events, "cuts": dict(cutter.cuts)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--release", default="15", help="of PostgreSQL")
    parser.add_argument("--pause", type=float, default=10, help="the mean time between faults of the server")
    print(json.dumps(run(**vars(parser.parse_args()))))
