"""Times an append from Python against the OpenAI Agents SDK's `SQLiteSession`, and prints the result as JSON.

    python benchmarks/python_append.py [--messages N] [TRANSCRIPT...]

Each store takes the same messages, one transaction each, in WAL mode with `synchronous = FULL`. They take turns, a
message at a time, so that a slow moment of the disk falls on all. Ours also indexes what it stores.

`after_a_pause` times appends that each follow an idle moment, in which our child has closed the store.

It needs `secateur` and `openai-agents` importable; set SECATEUR_BIN to a release build if the wheel is not installed.
"""

import argparse
import asyncio
import gzip
import itertools
import json
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from agents import SQLiteSession

from secateur import Message, Store
from secateur.agents import SecateurSession

SAMPLE = Path(__file__).resolve().parents[1] / "samples" / "coding-session.jsonl.gz"
PAUSED_MESSAGES = 40
PAUSE_SECONDS = 0.2
SYNCHRONOUS_FULL = 2


def read_messages(paths: list[Path], count: int) -> list[Message]:
    lines = [line for path in paths for line in gzip.decompress(path.read_bytes()).splitlines() if line.strip()]
    return [json.loads(line) for line in itertools.islice(itertools.cycle(lines), count)]


def as_items(message: Message) -> list[Any]:
    """The same words as Responses API items, which is what a runner hands to a session."""
    if message["role"] == "tool":
        return [{"call_id": message["tool_call_id"], "output": message["content"], "type": "function_call_output"}]
    calls = [{"type": "function_call", "call_id": c["id"], **c["function"]} for c in message.get("tool_calls") or ()]
    said = [{"content": message.get("content") or "", "role": message["role"]}]
    return calls if calls and not message.get("content") else said + calls


def require_full_durability(path: Path) -> None:
    """`SQLiteSession` leaves `synchronous` at the default of Python's SQLite, which a build may have lowered."""
    with closing(sqlite3.connect(path)) as connection:
        settings = [connection.execute(f"PRAGMA {name}").fetchone()[0] for name in ("journal_mode", "synchronous")]
    if settings != ["wal", SYNCHRONOUS_FULL]:
        raise SystemExit(f"{path.name} is written with {settings}, so the durability would not be equal")


async def measure(messages: list[Message], folder: Path, pause: float) -> dict[str, list[float]]:
    theirs, ours = SQLiteSession("s", folder / "theirs.db"), SecateurSession("s", folder / "session.db")
    with Store(folder / "client.db") as store, closing(theirs), closing(ours):
        require_full_durability(folder / "theirs.db")
        store.create_session("s")

        async def client_append(message: Message) -> None:
            store.append("s", message)

        appends: dict[str, Callable[[Message], Awaitable[None]]] = {
            "sqlite_session": lambda message: theirs.add_items(as_items(message)),
            "secateur_session": lambda message: ours.add_items(as_items(message)),
            "secateur_client": client_append,
        }
        seconds: dict[str, list[float]] = {name: [] for name in appends}
        # Every order comes up equally often, so that none is always first at the disk.
        for message, order in zip(messages, itertools.cycle(itertools.permutations(appends)), strict=False):
            await asyncio.sleep(pause)
            for name in order:
                began = time.perf_counter()
                await appends[name](message)
                seconds[name].append(time.perf_counter() - began)
        if await ours.get_items() != await theirs.get_items() or store.messages("s") != messages:
            raise SystemExit("the stores do not hold the same messages")
    return seconds


def compare(messages: list[Message], work_dir: Path | None, pause: float) -> dict[str, dict[str, float]]:
    with tempfile.TemporaryDirectory(dir=work_dir) as folder:
        seconds = asyncio.run(measure(messages, Path(folder), pause))
    return {
        name: {
            "mean_ms": round(1000 * statistics.mean(times), 3),
            "median_ms": round(1000 * statistics.median(times), 3),
            "ratio": round(sum(times) / sum(seconds["sqlite_session"]), 2),
        }
        for name, times in seconds.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("transcripts", nargs="*", type=Path, default=[SAMPLE], help="chat messages, as .jsonl.gz")
    parser.add_argument("--messages", type=int, default=2000)
    parser.add_argument("--work-dir", type=Path, help="a folder on the disk to measure")
    args = parser.parse_args()
    messages = read_messages(args.transcripts, args.messages)
    report = {
        "messages": len(messages),
        "json_bytes": len(json.dumps(messages)),
        **compare(messages, args.work_dir, pause=0),
        "after_a_pause": compare(messages[:PAUSED_MESSAGES], args.work_dir, pause=PAUSE_SECONDS),
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
