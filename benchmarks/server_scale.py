"""Times one user's calls on PostgreSQL at 100,000 messages and at a million, and prints JSON.

    python benchmarks/server_scale.py postgresql://... [TRANSCRIPT...]

It makes two stores in an empty database, which needs about 4 GB. In both, a user has 10 chats of 100 messages. The
stores take turns, and each call is made for a random user. Set SECATEUR_BIN to a release build.
"""

import argparse
import asyncio
import json
import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from python_append import SAMPLE, read_messages

from secateur import AsyncStore, Message, Store

CHATS, MESSAGES, CALLS = 10, 100, 200


async def fill(url: str, users: int, messages: list[Message]) -> None:
    async def fill_user(store: AsyncStore, user: int) -> None:
        for chat in range(CHATS):
            session = await store.create_session(f"{user}-{chat}", owner=str(user), title="New chat")
            start = (user * CHATS + chat) * MESSAGES % (len(messages) - MESSAGES)
            await store.append_batch(session, messages[start : start + MESSAGES])

    async with AsyncStore(url) as store:
        for first in range(0, users, 4):
            await asyncio.gather(*(fill_user(store, user) for user in range(first, min(first + 4, users))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("server")
    parser.add_argument("transcripts", nargs="*", type=Path, default=[SAMPLE], help="chat messages, as .jsonl.gz")
    args = parser.parse_args()
    messages, chance = read_messages(args.transcripts, 10_000), random.Random(17)
    stores = {}
    for users in (100, 1000):
        url = f"{args.server}{'&' if '?' in args.server else '?'}schema=scale_{users}"
        stores[users] = Store(url)
        if not stores[users].list_sessions(limit=1):
            asyncio.run(fill(url, users, messages))
    calls: dict[str, Callable[[Store, str], object]] = {
        "append": lambda store, user: store.append(f"{user}-0", chance.choice(messages)),
        "load": lambda store, user: store.messages(f"{user}-1"),
        "list": lambda store, user: store.list_sessions(owner=user),
        "search for a common word": lambda store, user: store.search("error", owner=user),
        "search that finds nothing": lambda store, user: store.search("zebrafish", owner=user),
    }
    report = {}
    for name, call in calls.items():
        seconds: dict[int, list[float]] = {users: [] for users in stores}
        for _ in range(CALLS):
            for users, store in stores.items():
                began = time.perf_counter()
                call(store, str(chance.randrange(users)))
                seconds[users].append(time.perf_counter() - began)
        small, large = (1000 * statistics.median(times) for times in seconds.values())
        report[name] = {"ms_at_100k": round(small, 2), "ms_at_1m": round(large, 2), "ratio": round(large / small, 2)}
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
