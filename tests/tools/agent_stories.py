"""Has real Claude Code or Codex live through a conversation with a mock model.

    unshare -n agent_stories.py claude|codex PROGRAM HOME COMMAND...

The conversation has parallel calls, a long result, a subagent, a rewind, a prompt typed during a turn, a fork, a
compaction and a title. COMMAND runs after each step. For each step, one line of JSON gives the session, what was typed,
the program's last request, and what COMMAND printed. The last line has the number of requests.
"""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import mock_providers
from loopback import bring_loopback_up

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
FIRST = "please look at @plan.txt [run: echo north] [run: seq 1 30000]"
DELEGATE, WAIT, ASIDE = "please ask [delegate: count the beds]", "please wait [run: sleep 2]", "leave the roses alone"

agent, program, home, *command = sys.argv[1:]
garden = Path(home, "garden")
garden.mkdir(parents=True)
(garden / "plan.txt").write_text("foxgloves by the wall\n")
bring_loopback_up()
model = mock_providers.serve()
environment = {"HOME": home, "PATH": os.environ["PATH"]}


def start(*arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([program, *arguments], env=environment, cwd=garden, **pipes)


def send(process, message):
    print(json.dumps(message), file=process.stdin, flush=True)


def wait_for(process, is_awaited):
    return next(message for message in map(json.loads, process.stdout) if is_awaited(message))


def report(session, *typed, is_answered=True):
    printed = subprocess.run([*command, session], env=environment, stdout=subprocess.PIPE, check=True).stdout
    request = next((it for it in model.requests[::-1] if is_answered and typed[-1] in json.dumps(it)), None)
    print(json.dumps({"session": session, "typed": typed, "request": request, "printed": json.loads(printed)}))


def claude_turn(prompt, *flags, aside=None, image=None):
    streams = ["--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
    process = start("--print", "--allowedTools", "Bash,Agent", "--permission-mode", "manual", *streams, *flags)
    content = [image, {"type": "text", "text": prompt}] if image else prompt
    send(process, {"type": "user", "message": {"role": "user", "content": content}})
    if aside:
        wait_for(process, lambda message: "tool_use" in json.dumps(message.get("message")))
        send(process, {"type": "user", "message": {"role": "user", "content": aside}})
    events = [json.loads(line) for line in process.communicate()[0].splitlines()]
    session = events[-1]["session_id"]
    report(session, *filter(None, [prompt.removeprefix("/compact "), aside]), is_answered=prompt[0] != "/")
    return session, [event["uuid"] for event in events if event["type"] == "assistant"]


def claude():
    environment.update(ANTHROPIC_BASE_URL=model.url, ANTHROPIC_API_KEY="mock")
    environment.update(CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1")
    session, _ = claude_turn(FIRST)
    resume = ["--resume", session]
    _, answers = claude_turn(DELEGATE, *resume)
    claude_turn("paint it red", *resume)
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}
    claude_turn("paint it green", *resume, "--resume-session-at", answers[-1], image=image)
    claude_turn(WAIT, *resume, aside=ASIDE)
    claude_turn("try a pond instead", *resume, "--fork-session")
    claude_turn("/compact keep the colours", *resume)
    claude_turn("what is left to do", *resume, "--name", "My garden")


class Codex:
    """Codex's app server, which its own interfaces use too."""

    def __init__(self):
        self.process, self.numbers = start("app-server"), itertools.count()
        self.call("initialize", clientInfo={"name": "story", "version": "1"})

    def call(self, method, **params):
        number = next(self.numbers)
        send(self.process, {"id": number, "method": method, "params": params})
        return wait_for(self.process, lambda message: message.get("id") == number)["result"]

    def finish_turns(self, count=1):
        for _ in range(count):
            wait_for(self.process, lambda message: message.get("method") == "turn/completed")

    def turn(self, thread, prompt, aside=None, subagents=0):
        turn = self.call("turn/start", threadId=thread, input=[{"type": "text", "text": prompt}])["turn"]["id"]
        if aside:
            wait_for(self.process, lambda message: "commandExecution" in json.dumps(message))
            self.call("turn/steer", threadId=thread, expectedTurnId=turn, input=[{"type": "text", "text": aside}])
        self.finish_turns(1 + subagents)
        report(thread, *filter(None, [prompt, aside]), is_answered=not subagents)
        return turn

    def close(self):
        self.process.communicate()


def codex():
    settings = 'model = "mock"\nmodel_provider = "mock"\napproval_policy = "never"\nsandbox_mode = "danger-full-access"'
    provider = f'[model_providers.mock]\nname = "mock"\nbase_url = "{model.url}/v1"\nwire_api = "responses"'
    Path(home, ".codex").mkdir()
    Path(home, ".codex", "config.toml").write_text(f"{settings}\n{provider}\n")
    server = Codex()
    thread = server.call("thread/start")["thread"]["id"]
    server.turn(thread, FIRST)
    server.turn(thread, DELEGATE, subagents=1)
    server.call("thread/revert", threadId=thread, beforeTurnId=server.turn(thread, "paint it red"))
    server.turn(thread, "paint it green")
    server.turn(thread, WAIT, aside=ASIDE)
    server.turn(server.call("thread/fork", threadId=thread)["thread"]["id"], "try a pond instead")
    server.call("thread/compact/start", threadId=thread)
    server.finish_turns()
    server.call("thread/name/set", threadId=thread, name="My garden")
    server.close()
    server = Codex()
    server.call("thread/resume", threadId=thread)
    server.turn(thread, "what is left to do")
    server.close()


{"claude": claude, "codex": codex}[agent]()
print(len(model.requests))
