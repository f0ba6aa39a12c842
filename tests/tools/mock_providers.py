"""A mock of Anthropic's Messages API and OpenAI's Responses API, which does what the latest prompt tells it to.

`[run: COMMAND]` in a prompt is answered with a shell call, and several with parallel calls. `[delegate: TASK]` starts a
subagent. Everything else gets a numbered answer.
"""

import itertools
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ORDER = re.compile(r"\[(run|delegate): ([^\]]*)\]")
INPUT_TOKENS, OUTPUT_TOKENS = 100, 7


def texts(content):
    return [content] if isinstance(content, str) else [part["text"] for part in content or [] if "text" in part]


def anthropic_events(request, number):
    messages = request["messages"]
    since = max((at for at, message in enumerate(messages) if message["role"] == "assistant"), default=-1)
    said = [text for message in messages[since + 1 :] for text in texts(message["content"])]
    orders = ORDER.findall(said[-1] if said and request.get("tools") else "") or ORDER.findall(
        " ".join(text for text in said if text.startswith("please"))
    )
    blocks = [({"type": "text", "text": ""}, {"type": "text_delta", "text": f"Answer **{number}**."})]
    for at, (order, text) in enumerate(orders):
        name, arguments = "Bash", {"command": text}
        if order == "delegate":
            name, arguments = "Agent", {"description": "Errand", "prompt": text, "run_in_background": False}
        call = {"type": "tool_use", "id": f"toolu_{number}_{at}", "name": name, "input": {}}
        blocks.append((call, {"type": "input_json_delta", "partial_json": json.dumps(arguments)}))
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": request["model"], "content": []}
    yield {"type": "message_start", "message": message | {"usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 1}}}
    for index, (block, delta) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    reason = "tool_use" if orders else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": OUTPUT_TOKENS}}
    yield {"type": "message_stop"}


def responses_events(request, number):
    last = request["input"][-1]
    orders = ORDER.findall(" ".join(texts(last.get("content"))) if last.get("role") == "user" else "")
    said = [{"type": "output_text", "text": f"Answer **{number}**."}]
    items = [{"type": "message", "id": f"msg_{number}", "role": "assistant", "content": said}]
    for at, (order, text) in enumerate(orders):
        call = {"name": "exec_command", "arguments": json.dumps({"cmd": text})}
        if order == "delegate":
            arguments = json.dumps({"message": text, "fork_context": True})
            call = {"name": "spawn_agent", "namespace": "multi_agent_v1", "arguments": arguments}
        items.append({"type": "function_call", "call_id": f"call_{number}_{at}"} | call)
    yield {"type": "response.created", "response": {"id": f"resp_{number}"}}
    yield from ({"type": "response.output_item.done", "item": item} for item in items)
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}
    yield {"type": "response.completed", "response": {"id": f"resp_{number}", "usage": usage}}


class Provider(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        events = {"/v1/messages": anthropic_events, "/v1/responses": responses_events}.get(self.path.split("?")[0])
        if not events:
            return self.send_error(404)
        request = json.loads(body)
        self.server.requests.append(request)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events(request, next(self.server.numbers)):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def do_GET(self):
        self.send_error(404)

    def log_message(self, *_):
        pass


def serve():
    """Starts a server on loopback. Its `requests` lists what it has been sent."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Provider)
    server.requests, server.numbers = [], itertools.count(1)
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server
