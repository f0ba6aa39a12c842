#!/usr/bin/env python3
"""Scores ways of keeping prompts small: by what they cost, and by what they hide that the agent went on to use.

    pip install langchain && cargo build --release && tests/tools/install_peers.sh target/peers
    benchmarks/prompt_quality.py samples/coding-session.jsonl.gz

A reference is a path or identifier in the arguments of a recorded call that had occurred earlier in the run. It is kept
if the request before that call still has it. Requests are measured here, so the score shares no code with `fit`.
"""

import argparse
import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
Message = dict[str, Any]
Run = list[Message]
# Gives the request before each of a run's assistant messages.
Way = Callable[[Run], Iterator[Run]]

NAME = re.compile(r"[A-Za-z_][\w./-]{6,}\w", re.ASCII)
READ_PRICE, WRITE_PRICE, LOOK_BACK = 0.1, 1.25, 20


def text_of(message: Message) -> str:
    content = message.get("content") or ""
    parts = [content] if isinstance(content, str) else [part.get("text", "") for part in content]
    return "\n".join(parts + [call["function"]["arguments"] for call in message.get("tool_calls") or []])


@lru_cache(maxsize=20_000)
def tokens(text: str) -> int:
    return 10 + len(text.encode(errors="replace")) // 4


@lru_cache(maxsize=20_000)
def names(text: str) -> frozenset[str]:
    found = NAME.findall(text.replace("\\n", " ").replace("\\t", " "))
    return frozenset(name for name in found if not (name.isalpha() and name[1:].islower()))


def turns(run: Run) -> list[int]:
    return [at for at, message in enumerate(run) if message["role"] == "assistant"]


def score(runs: list[Run], way: Way) -> Counter[str]:
    """Prices are in hundredths of an uncached token."""
    total = Counter[str]()
    for run in runs:
        seen, previous, read_to = set[str](), list[str](), 0
        for at, request in zip(turns(run), way(run), strict=True):
            seen.update(*(names(text_of(message)) for message in run[read_to:at]))
            texts = [text_of(message) for message in request]
            sizes = [tokens(text) for text in texts]
            pairs = list(zip(texts, previous, strict=False))
            same = next((n for n, (now, before) in enumerate(pairs) if now != before), len(pairs))
            near = same if same == len(previous) or len(texts) - same <= LOOK_BACK else 0
            for cache, cached in (("prefix", same), ("breakpoint", near)):
                total[cache] += round(100 * (READ_PRICE * sum(sizes[:cached]) + WRITE_PRICE * sum(sizes[cached:])))
            wanted = names(text_of({"tool_calls": run[at].get("tool_calls")})) & seen
            total["references"] += len(wanted)
            total["kept"] += sum(any(name in names(text) for text in reversed(texts)) for name in wanted)
            total["largest"] = max(total["largest"], sum(sizes))
            previous, read_to = texts, at
    return total


def unchanged(run: Run) -> Iterator[Run]:
    return (run[:at] for at in turns(run))


def by_secateur(run: Run, shorten: Callable[[Any], Any]) -> Iterator[Run]:
    from secateur import Store

    with tempfile.TemporaryDirectory() as scratch, Store(f"{scratch}/state.db") as store:
        store.create_session("run")
        live, stored = list[Message](), 0
        for at in turns(run):
            store.append_batch("run", run[stored:at])
            report = shorten(store)
            is_changed = report["tokens_after"] != report["tokens_before"]
            live, stored = store.messages("run") if is_changed else live + run[stored:at], at
            yield live


def by_langchain(run: Run) -> Iterator[Run]:
    """The edit that `ContextEditingMiddleware` makes by default, which it works out anew for each request."""
    from langchain.agents.middleware import ClearToolUsesEdit  # type: ignore[import-not-found,unused-ignore]
    from langchain_core.messages import utils  # type: ignore[import-not-found,unused-ignore]

    converted: list[Any] = utils.convert_to_messages(
        [message | {"content": message["content"] or ""} for message in run]
    )
    for at in turns(run):
        edited = converted[:at]
        ClearToolUsesEdit().apply(edited, count_tokens=utils.count_tokens_approximately)
        yield [own if new is old else own | {"content": new.content} for own, old, new in zip(run, converted, edited)]  # noqa: B905


HERMES = """
import json, logging, sys
from agent.context_compressor import ContextCompressor
from agent.model_metadata import estimate_messages_tokens_rough as estimate
logging.disable()
compressor = ContextCompressor("none", quiet_mode=True, config_context_length=64_000)
compressor._generate_summary = lambda *arguments, **options: None
live, size, changes = [], 0, {}
for at, message in enumerate(json.load(sys.stdin)):
    if message["role"] == "assistant" and size >= compressor.threshold_tokens:
        live = compressor.compress(live, size, force=True)
        size, changes[at] = estimate(live), list(live)
    live.append(message)
    size += estimate([message])
print(json.dumps(changes, default=str))
"""


def by_hermes(run: Run) -> Iterator[Run]:
    """Hermes's compaction at its smallest window, with the summary that it falls back on when it has no model."""
    python = Path(os.environ.get("HERMES_PEERS", ROOT / "target" / "peers"), "hermes-0.22", "bin", "python")
    with tempfile.TemporaryDirectory() as home:
        command: list[str | Path] = ["unshare", "--net", "--map-root-user", python, "-c", HERMES]
        env = os.environ | {"HOME": home, "HERMES_HOME": home}
        changes = json.loads(
            subprocess.check_output(command, input=json.dumps(run), text=True, env=env).splitlines()[-1]
        )
    live, read_to = list[Message](), 0
    for at in turns(run):
        live, read_to = changes.get(str(at)) or live + run[read_to:at], at
        yield live


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE.jsonl.gz", help="OpenAI chat messages, one a line")
    parser.add_argument("--budget", type=int, default=48_000)
    parser.add_argument("--only", action="append", metavar="START", help="the ways whose names start with this")
    args = parser.parse_args()
    os.environ.setdefault("SECATEUR_BIN", str(ROOT / "target" / "release" / "secateur"))
    sys.path.insert(0, str(ROOT / "python"))

    def pruning(**policy: str) -> Way:
        return partial(by_secateur, shorten=lambda store: store.prune("run", policy))

    ways: dict[str, Way] = {
        "fit": partial(by_secateur, shorten=lambda store: store.fit("run", args.budget)),
        "prune": pruning(),
        "prune, cost policy": pruning(strategy="cost"),
        "prune, cost policy for breakpoints": pruning(strategy="cost", cache="breakpoint"),
        "LangChain": by_langchain,
        "Hermes": by_hermes,
    }
    runs = [[json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()] for path in args.files]
    whole = score(runs, unchanged)
    print("| Way | Cost, prefix cache | With breakpoints | References kept | Largest request |\n|---|--:|--:|--:|--:|")
    for name, way in ways.items():
        if name.startswith(tuple(args.only or [""])):
            total = score(runs, way)
            costs = " | ".join(f"{total[cache] / whole[cache]:.3f}" for cache in ("prefix", "breakpoint"))
            kept = total["kept"] / max(total["references"], 1)
            print(f"| {name} | {costs} | {kept:.4f} | {total['largest']:,} |", flush=True)


if __name__ == "__main__":
    main()
