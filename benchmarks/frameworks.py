"""Replays a recorded run through real agents, and scores each framework's own way of shortening prompts beside ours.

    pip install -r tests/requirements.txt pydantic-ai-harness
    python benchmarks/frameworks.py [--steps N] [--budget N] [--only START] [FILE.jsonl.gz]

Cost and references are as in `prompt_quality.py`, for the requests that reach the scripted model. Our requests are also
charged for the definitions of our two tools. Time is the whole run's, over that of the same framework with nothing.

It needs `secateur` importable; set SECATEUR_BIN to a release build if the wheel is not installed.
"""

import argparse
import asyncio
import importlib
import json
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from agents import RunConfig, SQLiteSession
from agents.extensions import ToolOutputTrimmer
from langchain.agents.middleware import ClearToolUsesEdit, ContextEditingMiddleware
from prompt_quality import ROOT, Run, score, unchanged
from pydantic_ai.capabilities import CompactionThreshold
from scripted_agents import (
    Script,
    langchain_agent,
    openai_agent,
    openai_turn,
    prompts_in,
    pydantic_agent,
    pydantic_turn,
    read_recording,
)

from secateur._adapters.settings import tool_definitions
from secateur.agents import SecateurSession, recall_tool, search_tool
from secateur.langchain import SecateurMiddleware
from secateur.pydantic_ai import SecateurCapability

Turns = list[list[str]]
Play = Callable[[Script, Turns], None]


def by_langchain(middleware: list[Any], script: Script, turns: Turns) -> None:
    agent = langchain_agent(script, middleware)
    messages: list[Any] = []
    for prompts in turns:
        given = {"messages": messages + [("user", prompt) for prompt in prompts]}
        messages = agent.invoke(given, {"configurable": {"thread_id": "langchain"}})["messages"]


def by_pydantic(capabilities: list[Any], script: Script, turns: Turns) -> None:
    agent = pydantic_agent(script, capabilities)
    history: list[Any] = []
    for prompts in turns:
        history = asyncio.run(pydantic_turn(agent, history, prompts))


def by_agents(session: Any, input_filter: Any, tools: list[Any], script: Script, turns: Turns) -> None:
    agent, config = openai_agent(script, tools), RunConfig(call_model_input_filter=input_filter)
    for prompts in turns:
        asyncio.run(openai_turn(agent, prompts, session=session, run_config=config))


def ways(folder: Path, budget: int) -> dict[str, dict[str, Play]]:
    clear = importlib.import_module("pydantic_ai_harness.compaction").ClearToolResults
    early_edit = ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=budget)])
    session = SecateurSession("agents", folder / "state.db", budget=budget)
    theirs = partial(SQLiteSession, db_path=folder / "theirs.db")
    return {
        "OpenAI Agents": {
            "Nothing": partial(by_agents, theirs("whole"), None, []),
            "`ToolOutputTrimmer`": partial(by_agents, theirs("trimmed"), ToolOutputTrimmer(), []),
            "Secateur": partial(by_agents, session, session.input_filter, [recall_tool(), search_tool()]),
        },
        "LangChain": {
            "Nothing": partial(by_langchain, []),
            "`ContextEditingMiddleware`": partial(by_langchain, [ContextEditingMiddleware()]),
            f"The same, from {budget:,}": partial(by_langchain, [early_edit]),
            "Secateur": partial(by_langchain, [SecateurMiddleware(folder / "state.db", budget=budget)]),
        },
        "Pydantic AI": {
            "Nothing": partial(by_pydantic, []),
            f"`ClearToolResults`, from {budget:,}": partial(by_pydantic, [CompactionThreshold(tokens=budget), clear()]),
            "Secateur": partial(by_pydantic, [SecateurCapability(folder / "state.db", budget=budget)]),
        },
    }


def measure(run: Run, play: Play, is_ours: bool) -> tuple[dict[str, int], float]:
    script, began = Script.of(run), time.perf_counter()
    play(script, prompts_in(run))
    seconds = time.perf_counter() - began
    tools = [{"role": "system", "content": json.dumps(tool_definitions())}] if is_ours else []
    return score([run], lambda _: (tools + request for request in script.requests)), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?", type=Path, default=ROOT / "samples" / "coding-session.jsonl.gz")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--budget", type=int, default=48_000)
    parser.add_argument("--only", default="", metavar="START", help="the frameworks whose names start with this")
    args = parser.parse_args()
    run = read_recording(args.file, args.steps)
    whole = score([run], unchanged)
    print("| Framework | With | Cost | References kept | Largest request | Time |\n|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for framework, plays in ways(Path(folder), args.budget).items():
            times = []
            for name, play in plays.items() if framework.startswith(args.only) else ():
                total, seconds = measure(run, play, name == "Secateur")
                times.append(seconds)
                cost, kept = total["prefix"] / whole["prefix"], total["kept"] / max(total["references"], 1)
                figures = f"{cost:.3f} | {kept:.3f} | {total['largest']:,} | {seconds / times[0]:.2f}"
                print(f"| {framework} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
