"""A scratch Hermes home in which a real agent talks to a scripted model."""

import json
import re
import sys

import tomllib
from support import BINARY, ROOT, TOOLS, query, run, secateur

HANDLE = re.compile(r"recall:[0-9a-f]{16}")
MODEL = {
    "provider": "custom",
    "default": "scripted",
    "api_key": "none",
    "base_url": "http://127.0.0.1:8000/v1",
    "context_length": 200_000,
}


def install_package(folder, monkeypatch):
    """Makes the checkout count as installed, with its real entry points, in any Python that a test starts."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    info = folder / "secateur-0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: secateur\nVersion: 0\n")
    groups = project["entry-points"].items()
    lines = [line for group, points in groups for line in [f"[{group}]", *map(" = ".join, points.items())]]
    (info / "entry_points.txt").write_text("\n".join(lines))
    (folder / "secateur").symlink_to(ROOT / "python" / "secateur")
    monkeypatch.setenv("PYTHONPATH", str(folder))
    monkeypatch.setenv("SECATEUR_BIN", str(BINARY))


class Home:
    def __init__(self, hermes, folder, *, model=None, plugins=None, **compression):
        self.hermes, self.folder, self.db = hermes, folder, folder / "state.db"
        folder.mkdir()
        config = {"model": MODEL | (model or {}), "compression": compression}
        # JSON is YAML.
        (folder / "config.yaml").write_text(json.dumps(config | ({"plugins": plugins} if plugins else {}), indent=2))

    def plugin(self, *arguments, **options):
        """Our command, which starts Hermes's Python and so runs offline too."""
        command = [*self.hermes.offline, BINARY, "--json", "plugin", *arguments, "--python", self.hermes.bin / "python"]
        return json.loads(run(command, home=self.folder, **options).stdout)

    def chat(self, *steps, resume=False):
        """One turn in a new process. Returns the messages of each request."""
        flags = ["--resume", self.session()] if resume else []
        return self.drive(steps, [self.hermes.bin / "hermes", "chat", "-Q", "--max-turns", 300, "-q", "Build.", *flags])

    def drive(self, steps, command):
        log, script = self.folder / "requests.jsonl", json.dumps([*steps, ["say", "Done."]])
        model = [*self.hermes.offline, sys.executable, TOOLS / "scripted_model.py", log, script]
        run([*model, *command], home=self.folder, cwd=self.folder, timeout=900)
        return [json.loads(line)["messages"] for line in log.read_text().splitlines()]

    def session(self):
        return query(self.db, "SELECT id FROM sessions ORDER BY started_at DESC")[0][0]

    def count(self, condition="1"):
        return query(self.db, f"SELECT count(*) FROM messages WHERE {condition}")[0][0]

    def live(self):
        return secateur(self.db, "context", "show", self.session())

    def warnings(self):
        log = self.folder / "logs" / "errors.log"
        return [line for line in log.read_text().splitlines() if "secateur" in line]


def results(messages):
    return [message["content"] for message in messages if message["role"] == "tool"]


def stubs(messages):
    return [body for body in results(messages) if HANDLE.search(json.dumps(body))]


def recalled_pages(requests):
    """The answers to the model's calls of `recall`, as it saw them."""
    turns = (messages[-2:] for messages in requests if messages[-1]["role"] == "tool")
    return [result["content"] for turn, result in turns if turn["tool_calls"][0]["function"]["name"] == "recall"]


def original_of_first_stub(requests):
    """The body that the model saw before the first stub took its place."""
    stub = next(message for messages in requests for message in messages if stubs([message]))
    return next(m["content"] for ms in requests for m in ms if m.get("tool_call_id") == stub["tool_call_id"])
