"""The example service, as several real workers with a model on loopback."""

import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from support import ROOT


class Model(BaseHTTPRequestHandler):
    """Repeats the start of the last message, and refuses a request beyond the service's budget."""

    def do_POST(self):
        request = self.rfile.read(int(self.headers["Content-Length"]))
        said = {"role": "assistant", "content": "You said " + json.loads(request)["messages"][-1]["content"][:20]}
        body = json.dumps({"choices": [{"index": 0, "message": said, "finish_reason": "stop"}]}).encode()
        self.send_response(200 if len(request) < 4 * 50_000 else 400)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def service(url):
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as model, socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        provider = {"OPENAI_BASE_URL": f"http://127.0.0.1:{model.server_port}", "OPENAI_API_KEY": "none", "MODEL": "m"}
        env = os.environ | provider | {"SECATEUR_DB": url, "PYTHONPATH": str(ROOT / "python"), "NO_PROXY": "*"}
        flags = [
            "--app-dir",
            ROOT / "examples",
            "--workers",
            "2",
            "--fd",
            str(listener.fileno()),
            "--log-level",
            "error",
        ]
        command = [sys.executable, "-m", "uvicorn", *flags, "--timeout-worker-healthcheck", "60", "chat_service:app"]
        with subprocess.Popen(command, env=env, pass_fds=[listener.fileno()]) as workers:

            def call(user, method, path, key="", **options):
                address = f"http://127.0.0.1:{listener.getsockname()[1]}{path}"
                headers = {"X-User": user, "Idempotency-Key": key}
                return httpx.request(method, address, headers=headers, timeout=120, trust_env=False, **options)

            try:
                yield call
            finally:
                workers.terminate()
                model.shutdown()


def test_users_chat_side_by_side_with_retries_and_races(service):
    def chat_as(user):
        chat, last = "/chats/" + service(user, "POST", "/chats").json(), 0
        for number in range(24):
            turn = {"text": f"{user}{number} " + "word " * 2000, "after": last}
            first, retry = (service(user, "POST", f"{chat}/turns", str(number), json=turn).json() for _ in range(2))
            assert first == retry and first["content"].startswith(f"You said {user}{number}")
            last = first["_row_id"]
        return chat, last

    with ThreadPoolExecutor() as pool:
        (chat, last), *_ = pool.map(chat_as, ["ada", "bob", "eve"])
        racing = pool.map(
            lambda key: service("ada", "POST", f"{chat}/turns", key, json={"text": key, "after": last}), "abcd"
        )
        assert sorted(reply.status_code for reply in racing) == [200, 409, 409, 409]

    history = service("ada", "GET", chat).json()
    assert [message["role"] for message in history] == ["user", "assistant"] * 25
    assert [service("bob", *it).status_code for it in [("GET", chat), ("POST", f"{chat}/forks")]] == [404, 404]
    assert [len(service(user, "GET", "/search?q=ada3").json()) for user in ("ada", "bob")] == [2, 0]
    fork = service("ada", "POST", f"{chat}/forks?at={history[3]['_row_id']}").json()
    assert len(service("ada", "GET", f"/chats/{fork}").json()) == 4
    assert len(service("ada", "DELETE", "/me").json()) == 2
    assert [len(service(user, "GET", "/chats").json()) for user in ("ada", "bob")] == [0, 1]
