"""Write a made-up coding session: an agent reads, edits, builds and tests a small service.

    python3 samples/make_session.py samples/coding-session.jsonl.gz

The same seed gives the same messages. Sizes follow real agent runs: most results are short, and a few are long.
"""

import argparse
import gzip
import json
import random
from collections.abc import Iterator
from pathlib import Path

Message = dict[str, object]
Step = tuple[str, str, dict[str, object], dict[str, object]]

THINGS = ["invoice", "customer", "shipment", "refund", "warehouse", "discount", "subscription", "reservation"]
VERBS = ["load", "validate", "reconcile", "serialize", "schedule", "archive", "normalize", "authorize"]
FIELDS = ["total", "currency", "created_at", "status", "owner_id", "quantity", "deadline", "region"]
COMPLAINTS = [
    "The {thing} endpoint returns 500 when `{field}` is missing. Find out why and fix it.",
    "Can you make `{verb}_{thing}` cope with an empty `{field}`? Add a test too.",
    "CI is red since yesterday, something about {thing}s. Please look.",
    "We need to {verb} every {thing} in batches; the nightly job takes an hour now.",
]


class Project:
    """The tools of the made-up project, each giving the agent's remark, the call and its result."""

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)

    def words(self) -> dict[str, str]:
        return {"thing": self.rng.choice(THINGS), "verb": self.rng.choice(VERBS), "field": self.rng.choice(FIELDS)}

    def function(self) -> str:
        return (
            "def {verb}_{thing}(store, {thing}_id):\n"
            '    """Return the {thing}, with its {field} checked."""\n'
            "    {thing} = store.{thing}s.get({thing}_id)\n"
            "    if {thing}.{field} is None:\n"
            '        raise ValueError("{thing} has no {field}")\n'
            "    return store.{verb}({thing}, timeout={limit})\n"
        ).format(limit=self.rng.randrange(5, 900), **self.words())

    def read(self, path: str) -> Step:
        source = "\n\n".join(self.function() for _ in range(self.rng.choice([3, 6, 12, 30, 45, 70])))
        lines = [f"{number}|{line}" for number, line in enumerate(source.splitlines(), 1)]
        result: dict[str, object] = {"content": "\n".join(lines), "total_lines": len(lines)}
        return f"Let me read {path}.", "read_file", {"path": path}, result

    def search(self, pattern: str) -> Step:
        line = "shop/{thing}s/{verb}.py:{line}: {thing}.{pattern}"
        count = self.rng.randrange(2, 40)
        hits = [line.format(line=self.rng.randrange(400), pattern=pattern, **self.words()) for _ in range(count)]
        arguments: dict[str, object] = {"pattern": pattern, "path": "shop"}
        return f"First, who uses `{pattern}`?", "search_files", arguments, {"total_count": count, "matches": hits}

    def patch(self, path: str) -> Step:
        arguments: dict[str, object] = {"path": path, "old_string": self.function(), "new_string": self.function()}
        return "The check comes too late, so I will move it up.", "patch", arguments, {"success": True}

    def test(self, folder: str, passes: bool) -> Step:
        line = "tests/{thing}s/test_{verb}.py::test_{field}_{case} PASSED"
        count = self.rng.choice([12, 40, 160, 260])
        lines = [line.format(case=self.rng.randrange(99), **self.words()) for _ in range(count)]
        failure = "FAILED tests/{thing}s/test_{verb}.py::test_no_{field} - ValueError: {thing} has no {field}"
        lines += [f"{count} passed"] if passes else [failure.format(**self.words()), f"1 failed, {count} passed"]
        result: dict[str, object] = {"output": "\n".join(lines), "exit_code": 0 if passes else 1, "error": None}
        return "Now the tests.", "terminal", {"command": f"pytest -v tests/{folder}"}, result

    def steps(self, thing: str, verb: str, field: str) -> Iterator[Step]:
        path = f"shop/{thing}s/{verb}.py"
        yield self.search(field)
        for other in self.rng.sample(VERBS, self.rng.randrange(1, 4)):
            yield self.read(f"shop/{thing}s/{other}.py")
        for attempts_left in reversed(range(self.rng.randrange(1, 4))):
            yield self.patch(path)
            yield self.test(f"{thing}s", passes=attempts_left == 0)


def session(seed: int, tasks: int) -> Iterator[Message]:
    project = Project(seed)
    yield {"role": "system", "content": "You are a coding agent. Work in small steps, and run the tests."}
    for task in range(tasks):
        words = project.words()
        yield {"role": "user", "content": project.rng.choice(COMPLAINTS).format(**words)}
        for number, (remark, tool, arguments, result) in enumerate(project.steps(**words)):
            call_id = f"call_{task}_{number}"
            call = {"id": call_id, "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}
            yield {"role": "assistant", "content": remark, "tool_calls": [call]}
            yield {"role": "tool", "tool_call_id": call_id, "name": tool, "content": json.dumps(result)}
        summary = "Done. `{verb}_{thing}` now checks `{field}` first, and the tests pass."
        yield {"role": "assistant", "content": summary.format(**words)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, help="the .jsonl.gz file to write")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--tasks", type=int, default=60)
    args = parser.parse_args()
    text = "".join(json.dumps(message) + "\n" for message in session(args.seed, args.tasks))
    args.out.write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main()
