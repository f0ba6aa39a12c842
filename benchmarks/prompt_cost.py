#!/usr/bin/env python3
"""What the prompts of recorded runs would cost under each prune policy.

    benchmarks/prompt_cost.py samples/coding-session.jsonl.gz

The binary only does the pruning. Every request is then rebuilt from the rows of the store and priced here, so the
score shares no code with the policy. Scores are in millions of cache-priced tokens.
"""

import argparse
import gzip
import json
import random
import re
import sqlite3
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Message = dict[str, Any]
Run = list[Message]
Prices = tuple[float, float]

CACHE: Prices = (0.1, 1.25)
NO_CACHE: Prices = (1.0, 1.0)
LOOK_BACK_BLOCKS = 20
POLICIES = {
    "Off": ["--prune-tokens", "0"],
    "Trigger 48,000, floor 8,000": ["--prune-tokens", "48000"],
    "Trigger 12,000, floor 400": ["--prune-tokens", "12000", "--min-result-chars", "400"],
    "Cost": ["--policy", "cost"],
}
DENSE = re.compile("[\u1100-\u11ff\u2e80-\u9fff\ua960-\ua97f\uac00-\ud7af\uf900-\ufaff\uff00-\uffef]")


def text_tokens(text: str) -> int:
    rest, dense = DENSE.subn("", text)
    return dense + (len(rest.encode(errors="surrogatepass")) + 3) // 4


def tokens(content: str | None, tool_calls: str | None) -> int:
    """Hermes's estimate for a message of plain text."""
    return 10 + text_tokens(content or "") + sum(text_tokens(repr(call)) for call in json.loads(tool_calls or "[]"))


@dataclass
class Stub:
    """The result at `position` became a stub when the transcript had `length` messages."""

    position: int
    length: int


@dataclass
class Replayed:
    """Each request of a run as its cached and its uncached tokens, and the stubs that were made."""

    requests: list[tuple[int, int]]
    stubs: list[Stub]

    def cost(self, prices: Prices) -> float:
        return sum(prices[0] * cached + prices[1] * uncached for cached, uncached in self.requests)


def rebuild(store: sqlite3.Connection, session: str, has_breakpoints: bool) -> Replayed:
    """Row ids are a clock: a result is sent whole until the id of its twin, and as its stub from then on."""
    columns = "message_uid, active, role, content, tool_calls"
    rows = store.execute(f"SELECT {columns} FROM messages WHERE session_id = ? ORDER BY id", [session]).fetchall()
    originals = {uid: content for uid, live, _, content, _ in rows if not live}
    finals = {uid: content for uid, live, _, content, _ in rows if live}
    replayed, unchanged = Replayed([], []), 0
    sizes: list[int] = []
    blocks: list[int] = []
    positions: dict[str, int] = {}
    for uid, live, role, content, calls in rows:
        if not live:
            sizes[positions[uid]] = tokens(finals[uid], None)
            unchanged = min(unchanged, positions[uid])
            replayed.stubs.append(Stub(positions[uid], len(sizes)))
            continue
        if role == "assistant":
            if has_breakpoints and sum(blocks[unchanged:]) > LOOK_BACK_BLOCKS:
                unchanged = 0
            replayed.requests.append((sum(sizes[:unchanged]), sum(sizes[unchanged:])))
            unchanged = len(sizes)
        positions[uid] = len(sizes)
        blocks.append(max(1, bool(content) + len(json.loads(calls or "[]"))))
        sizes.append(tokens(originals.get(uid, content), calls))
    return replayed


def read_store(path: Path, sessions: Sequence[str], has_breakpoints: bool = False) -> list[Replayed]:
    with closing(sqlite3.connect(path)) as store:
        return [rebuild(store, session, has_breakpoints) for session in sessions]


def replay(binary: Path, runs: Sequence[Run], flags: Sequence[str], prices: Prices = CACHE) -> list[Replayed]:
    with tempfile.TemporaryDirectory() as scratch:
        store, files = Path(scratch, "state.db"), [Path(scratch, f"{number}.jsonl") for number in range(len(runs))]
        for file, run in zip(files, runs, strict=True):
            file.write_text("".join(json.dumps(message) + "\n" for message in run))
        priced = ["--cache-read-price", str(prices[0]), "--cache-write-price", str(prices[1])]
        command: list[str | Path] = [binary, "--json", "--db", store, "context", "replay", *files, *flags, *priced]
        return read_store(store, json.loads(subprocess.check_output(command))["sessions"], "breakpoint" in flags)


def with_recalls(run: Run, stubs: Sequence[Stub], share: float, chance: random.Random) -> Run:
    """The run with an extra round for that share of its stubs, at a random later turn, that fetches the original."""
    turns = [at for at, message in enumerate(run) if message["role"] == "assistant"]
    recalled: dict[int, list[int]] = {}
    for stub in stubs:
        if chance.random() < share:
            recalled.setdefault(chance.choice([at for at in turns if at >= stub.length]), []).append(stub.position)

    def rounds_before(turn: int) -> Iterator[Message]:
        for position in recalled.get(turn, []):
            function = {"name": "recall", "arguments": json.dumps({"handle": "recall:0123456789abcdef"})}
            call = {"id": f"recall_{position}", "type": "function", "function": function}
            yield {"role": "assistant", "content": None, "tool_calls": [call]}
            yield {"role": "tool", "tool_call_id": call["id"], "content": run[position]["content"]}

    return [each for at, message in enumerate(run) for each in (*rounds_before(at), message)]


def scores(binary: Path, runs: Sequence[Run], flags: Sequence[str]) -> dict[str, float]:
    def total(replays: Sequence[Replayed], prices: Prices = CACHE) -> float:
        return sum(replayed.cost(prices) for replayed in replays)

    plain = replay(binary, runs, flags)
    row = {"All": total(plain), "Odd files": total(plain[::2]), "Even files": total(plain[1::2])}
    row["With breakpoints"] = total(replay(binary, runs, [*flags, "--cache", "breakpoint"]))
    for share in (0.05, 0.2):
        chance = random.Random(1)
        longer = [with_recalls(run, first.stubs, share, chance) for run, first in zip(runs, plain, strict=True)]
        row[f"{share:.0%} recalled"] = total(plain if longer == runs else replay(binary, longer, flags))
    row["No cache"] = total(replay(binary, runs, flags, NO_CACHE) if "cost" in flags else plain, NO_CACHE)
    return row


def read_run(path: Path) -> Run:
    data = path.read_bytes()
    lines = (gzip.decompress(data) if path.suffix == ".gz" else data).splitlines()
    run = [json.loads(line) for line in lines if line.strip()]
    if not all(isinstance(message.get("content") or "", str) for message in run):
        raise SystemExit(f"{path}: only messages of plain text can be priced here")
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="OpenAI chat messages, one a line")
    parser.add_argument("--binary", type=Path, default=Path(__file__).parents[1] / "target" / "release" / "secateur")
    arguments = parser.parse_args()
    runs = [read_run(path) for path in arguments.files]
    for number, (name, flags) in enumerate(POLICIES.items()):
        row = scores(arguments.binary.absolute(), runs, flags)
        if number == 0:
            print(f"| Policy | {' | '.join(row)} |\n|---|{'--:|' * len(row)}")
        print(f"| {name} | {' | '.join(f'{score / 1e6:.2f}' for score in row.values())} |", flush=True)


if __name__ == "__main__":
    main()
