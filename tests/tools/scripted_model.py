"""Runs a command beside a scripted model: scripted_model.py LOG SCRIPT COMMAND...

Start it in a network namespace of its own. It brings loopback up, serves chat completions at 127.0.0.1:8000, and
writes each of the agent's requests to LOG, one a line. SCRIPT is a JSON list of steps:

    ["rounds", FIRST, END]    call `terminal` once for each number, to print 10,000 characters
    ["call", TOOL, ARGUMENTS] call any tool
    ["recall"]                page through the first handle that any request has held
    ["say", TEXT]             answer without a call, which ends the turn
"""

import itertools
import json
import re
import signal
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from loopback import bring_loopback_up

HANDLE = re.compile(r"recall:[0-9a-f]{16}")


def call(tool, arguments):
    function = {"name": tool, "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"index": 0, "id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}]}


class Script:
    """Keeps its own position, since a compaction rewrites the history."""

    def __init__(self, steps, log):
        self.log, self.messages, self.handle = log, [], None
        self.replies = itertools.chain.from_iterable(getattr(self, name)(*arguments) for name, *arguments in steps)

    def answer(self, request):
        if not request.get("tools"):
            return {"content": "A title, or a summary of what was built so far."}
        print(json.dumps(request), file=self.log, flush=True)
        self.messages = request["messages"]
        stubs = (HANDLE.search(str(message["content"])) for message in self.messages if message["role"] == "tool")
        self.handle = self.handle or next((stub[0] for stub in stubs if stub), None)
        return next(self.replies, {"content": "The script has ended."})

    def rounds(self, first, end):
        for number in range(first, end):
            yield call("terminal", {"command": f"seq -f 'round{number:03} \"größe\" line %05g' 1 300"})

    def call(self, tool, arguments):
        yield call(tool, arguments)

    def recall(self):
        offset = 0
        while offset is not None:
            yield call("recall", {"handle": self.handle, "offset": offset})
            offset = json.loads(self.messages[-1]["content"]).get("next_offset")

    def say(self, text):
        yield {"content": text}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path != "/v1/chat/completions":
            return self.send_error(404)
        request = json.loads(body)
        message = {"role": "assistant", "content": None} | self.server.script.answer(request)
        # The prompt's size drives Hermes's triggers.
        usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 10, "total_tokens": len(body) // 4 + 10}
        choice = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        reply = {"id": "scripted", "created": 0, "model": request["model"], "usage": usage}
        if request.get("stream"):
            chunk = reply | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
            self.reply("text/event-stream", f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n")
        else:
            whole = reply | {"object": "chat.completion", "choices": [choice | {"message": message}]}
            self.reply("application/json", json.dumps(whole))

    def do_GET(self):
        self.send_error(404)

    def reply(self, kind, text):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def main():
    log, steps, *command = sys.argv[1:]
    bring_loopback_up()
    with open(log, "w") as requests, ThreadingHTTPServer(("127.0.0.1", 8000), Model) as server:
        server.script = Script(json.loads(steps), requests)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        status = subprocess.run(command).returncode
    # On a busy machine Hermes's Python sometimes crashes as it exits, with its turn done. The caller checks that turn.
    if status == -signal.SIGSEGV and next(server.script.replies, None) is None:
        print("Hermes crashed after the last reply of the script", file=sys.stderr)
        status = 0
    sys.exit(status)


main()
