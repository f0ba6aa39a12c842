"""Times appends from many chats in one asyncio loop, against the OpenAI Agents SDK's own sessions. Prints JSON.

    python benchmarks/many_chats.py [--server postgresql://...] [TRANSCRIPT...]

Each chat appends its messages one call at a time, and each call returns only once it is on disk. The stores take turns
for several rounds. Ours also indexes what it stores. Set SECATEUR_BIN to a release build, and give an empty database.
"""

import argparse
import asyncio
import json
import statistics
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from pathlib import Path

from agents import SQLiteSession
from agents.extensions.memory import SQLAlchemySession
from python_append import SAMPLE, as_items, read_messages, require_full_durability
from sqlalchemy.ext.asyncio import create_async_engine

from secateur import AsyncStore, Message

CONNECTIONS = 16

Append = Callable[[str, Message], Awaitable[object]]
Contender = Callable[[list[str]], AbstractAsyncContextManager[Append]]


@asynccontextmanager
async def ours(address: str, chats: list[str]) -> AsyncIterator[Append]:
    async with AsyncStore(address) as store:
        await asyncio.gather(*map(store.create_session, chats))
        yield store.append


@asynccontextmanager
async def sqlite_session(path: Path, chats: list[str]) -> AsyncIterator[Append]:
    sessions = {chat: SQLiteSession(chat, path) for chat in chats}
    require_full_durability(path)
    yield lambda chat, message: sessions[chat].add_items(as_items(message))
    for session in sessions.values():
        session.close()


@asynccontextmanager
async def sqlalchemy_session(url: str, chats: list[str]) -> AsyncIterator[Append]:
    engine = create_async_engine(url.replace("://", "+asyncpg://", 1), pool_size=CONNECTIONS, max_overflow=0)
    await SQLAlchemySession("tables", engine=engine, create_tables=True).get_items()
    sessions = {chat: SQLAlchemySession(chat, engine=engine) for chat in chats}
    yield lambda chat, message: sessions[chat].add_items(as_items(message))
    await engine.dispose()


async def appends_a_second(contender: Contender, messages: list[Message], chat_count: int) -> float:
    chats = [uuid.uuid4().hex for _ in range(chat_count)]
    each = len(messages) // chat_count
    async with contender(chats) as append:
        # This opens the connections.
        await asyncio.gather(*(append(chat, messages[0]) for chat in chats))

        async def talk(at: int) -> None:
            for message in messages[at * each : (at + 1) * each]:
                await append(chats[at], message)

        began = time.perf_counter()
        await asyncio.gather(*map(talk, range(chat_count)))
        return each * chat_count / (time.perf_counter() - began)


def compare(us: Contender, them: Contender, messages: list[Message], chats: int, rounds: int) -> dict[str, object]:
    rates = [[asyncio.run(appends_a_second(it, messages, chats)) for it in (us, them)] for _ in range(rounds)]
    ratios = [round(our_rate / their_rate, 2) for our_rate, their_rate in rates]
    medians = [round(statistics.median(column)) for column in zip(*rates, strict=True)]
    return {"ours": medians[0], "theirs": medians[1], "ratio": statistics.median(ratios), "ratios": ratios}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("transcripts", nargs="*", type=Path, default=[SAMPLE], help="chat messages, as .jsonl.gz")
    parser.add_argument("--server", help="measure on this PostgreSQL instead of on a file")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    messages = read_messages(args.transcripts, 64 * 50)
    with tempfile.TemporaryDirectory() as folder:
        us: Contender = partial(ours, args.server or f"{folder}/ours.db")
        on_a_file: Contender = partial(sqlite_session, Path(folder, "theirs.db"))
        them = partial(sqlalchemy_session, args.server) if args.server else on_a_file
        report = {
            "64 chats": compare(us, them, messages, 64, args.rounds),
            "1 chat": compare(us, them, messages[:500], 1, args.rounds),
        }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
