"""A mock of three provider APIs that refuses a request which breaks their documented rules or is too large.

The model is a generator. It is sent the text of the newest tool result, and yields a list of calls, each a name and its
arguments, or else its final text. A request without tools is a request for a summary.
"""

import itertools
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

PROSE = "The parts are being built in order."
ANTHROPIC_KEYS = {
    "text": {"text"},
    "image": {"source"},
    "thinking": {"thinking", "signature"},
    "tool_use": {"id", "name", "input"},
    "tool_result": {"tool_use_id", "content"},
}


class RefusedError(Exception):
    pass


def require(holds, otherwise):
    if not holds:
        raise RefusedError(otherwise)


def check_anthropic(request):
    messages, waiting = request["messages"], []
    require(all(set(tool) == {"name", "description", "input_schema"} for tool in request["tools"]), "a bad tool")
    require(messages[0]["role"] == "user" == messages[-1]["role"], "a user must speak first and last")
    require(json.dumps(messages).count('"cache_control"') <= 4, "too many breakpoints")
    for message in messages:
        require(set(message) == {"role", "content"} and message["content"], f"a bad message: {list(message)}")
        blocks = message["content"] if isinstance(message["content"], list) else []
        require(all(set(b) - {"type", "cache_control"} == ANTHROPIC_KEYS[b["type"]] for b in blocks), "a bad block")
        require(all(b["signature"] == b["thinking"][::-1] for b in blocks if "thinking" in b), "thinking was changed")
        answered = [block.get("tool_use_id") for block in blocks]
        require(answered[: len(waiting)] == waiting and not any(answered[len(waiting) :]), "calls and results differ")
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
    return messages[-1]["content"][-1].get("content")


def check_chat(request):
    messages, waiting = request["messages"], []
    require(all(set(tool) == {"type", "function"} for tool in request["tools"]), "a bad tool")
    for message in messages:
        require(set(message) <= {"role", "content", "tool_calls", "tool_call_id"}, f"a bad message: {list(message)}")
        require(message.get("tool_call_id") == (waiting.pop(0) if waiting else None), "calls and results differ")
        waiting += [call["id"] for call in message.get("tool_calls", [])]
    require(not waiting, "a call has no result")
    return messages[-1]["content"]


def check_responses(request):
    items, waiting, turn = request["input"], [], None
    require(all(tool["type"] == "function" and "parameters" in tool for tool in request["tools"]), "a bad tool")
    keys = {"type", "id", "role", "content", "summary", "encrypted_content", "call_id", "name", "arguments", "output"}
    for item, following in zip(items, [*items[1:], {}], strict=True):
        require(set(item) <= keys, f"a bad item: {list(item)}")
        if item.get("type") == "reasoning":
            turn = item["id"].split("_")[1]
            require(item["encrypted_content"] and f"_{turn}_" in following.get("id", ""), "a lone reasoning item")
        elif "id" in item:
            require(item["id"].split("_")[1] == turn, "an item without its reasoning item")
        if item.get("type") == "function_call":
            waiting.append(item["call_id"])
        elif item.get("type") == "function_call_output":
            require(item["call_id"] in waiting, "an output without a call")
            waiting.remove(item["call_id"])
    require(not waiting, "a call has no output")
    return items[-1].get("output")


def anthropic_reply(turn, text, calls):
    thought = f"Turn {turn}."
    blocks = [{"type": "thinking", "thinking": thought, "signature": thought[::-1]}, {"type": "text", "text": text}]
    blocks += [{"type": "tool_use", "id": id, "name": name, "input": arguments} for id, name, arguments in calls]
    return {"type": "message", "role": "assistant", "content": blocks}


def chat_reply(_turn, text, calls):
    functions = [(id, {"name": name, "arguments": json.dumps(arguments)}) for id, name, arguments in calls]
    listed = [{"id": id, "type": "function", "function": function} for id, function in functions]
    return {
        "choices": [{"message": {"role": "assistant", "content": text} | ({"tool_calls": listed} if calls else {})}]
    }


def responses_reply(turn, text, calls):
    said = [{"type": "output_text", "text": text, "annotations": []}]
    items = [
        {"type": "reasoning", "id": f"rs_{turn}", "summary": [], "encrypted_content": "c2VhbGVk"},
        {"type": "message", "id": f"msg_{turn}_", "role": "assistant", "content": said},
    ]
    for id, name, arguments in calls:
        items.append(
            {"type": "function_call", "id": id, "call_id": id, "name": name, "arguments": json.dumps(arguments)}
        )
    return {"output": items}


APIS = {
    "/v1/messages": (check_anthropic, anthropic_reply),
    "/v1/chat/completions": (check_chat, chat_reply),
    "/v1/responses": (check_responses, responses_reply),
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        try:
            require(len(body) <= self.server.max_bytes, "the prompt is too long")
            status, reply = 200, self.answer(json.loads(body))
        except RefusedError as error:
            status, reply = 400, {"error": {"type": "invalid_request_error", "message": str(error)}}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def answer(self, request):
        check, reply = APIS[self.path]
        turn = next(self.server.turns)
        if "tools" not in request:
            return reply(turn, PROSE, [])
        result = check(request)
        step = self.server.model.send(result if self.server.requests else None)
        self.server.requests.append(request)
        if isinstance(step, str):
            return reply(turn, step, [])
        return reply(turn, "Working.", [(f"call_{turn}_{at}", *call) for at, call in enumerate(step)])

    def log_message(self, *_):
        pass


@contextmanager
def serve(model, max_bytes):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.model, server.max_bytes, server.requests, server.turns = model, max_bytes, [], itertools.count()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
