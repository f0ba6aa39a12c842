"""What the tests of the Python package and of the plugin share."""

import json
import shlex
import sys

from support import BINARY, TOOLS


def lossy_binary(folder, method, *, when="after", times=1):
    """A program for SECATEUR_BIN that dies during so many calls of a method, and a function that counts those left."""
    plan, program = folder / "losses.json", folder / "lossy-secateur"
    plan.write_text(json.dumps({"binary": str(BINARY), "method": method, "when": when, "times": times}))
    command = shlex.join([sys.executable, "-I", "-S", str(TOOLS / "lossy_rpc.py"), str(plan)])
    program.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    program.chmod(0o755)
    return str(program), lambda: json.loads(plan.read_text())["times"]


def tool_round(number, body=None):
    """A call of `terminal` and its result, by default about 10,000 characters that no other round has."""
    function = {"name": "terminal", "arguments": json.dumps({"command": f"make part{number}"})}
    call = {"id": f"call_{number}", "type": "function", "function": function}
    content = f"output{number} of the build\n" * 450 if body is None else body
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": content},
    ]


def conversation(rounds):
    return [{"role": "user", "content": "start"}, *(message for n in range(rounds) for message in tool_round(n))]
