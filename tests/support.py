"""Running our binary and real Hermes, and reading what they leave behind."""

import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
import textwrap
from contextlib import closing
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLS = ROOT / "tests" / "tools"
SAMPLE = ROOT / "samples" / "coding-session.jsonl.gz"
TRANSCRIPTS = ROOT.parent / "shared" / "transcripts"
BINARY = Path(os.environ.get("SECATEUR_BIN", ROOT / "target" / "debug" / "secateur"))
PEERS = Path(os.environ.get("HERMES_PEERS", ROOT / "target" / "peers"))
RELEASES = ["0.19", "0.22", "0.22-wal"]


def run(command, *, home=None, status=0, text=True, **options):
    """Run a program in a scratch home, and require its exit status."""
    with tempfile.TemporaryDirectory() as scratch:
        env = os.environ | {"HOME": scratch, "HERMES_HOME": str(home or scratch)}
        options.setdefault("input", "" if text else b"")
        done = subprocess.run([str(part) for part in command], env=env, capture_output=True, text=text, **options)
    assert done.returncode == status, f"{command} ended with {done.returncode}:\n{done.stdout}\n{done.stderr}"
    return done


def secateur(db, *arguments, **options):
    """Run one of our commands on a store, and return its JSON result."""
    return json.loads(run([BINARY, "--db", db, "--json", "--yes", *arguments], **options).stdout)


def query(db, sql, *parameters):
    """Run one statement and commit it."""
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.text_factory = lambda raw: raw.decode("utf-8", "surrogateescape")
        return connection.execute(sql, parameters).fetchall()


def copy_store(db, folder):
    """Copy a store that nobody has open into a folder of its own."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in db.parent.glob(f"{db.name}*"):
        shutil.copy(file, folder)
    return folder / db.name


class Hermes:
    """One installed release. It runs with no network, as it may probe for one."""

    def __init__(self, release):
        self.release, self.bin = release, PEERS / f"hermes-{release}" / "bin"
        assert self.bin.is_dir(), f"{self.bin} is missing: run tests/tools/install_peers.sh {PEERS}"
        self.offline = ["unshare", "--net", "--map-root-user"]

    def cli(self, db, *arguments, **options):
        return run([*self.offline, self.bin / "hermes", *arguments], home=db.parent, **options).stdout

    def tool(self, name, *arguments, **options):
        return run([*self.offline, self.bin / "python", TOOLS / name, *arguments], **options).stdout

    def command(self, db, code, **names):
        """The command that runs `code` with `db` open as Hermes's own store, and prints `result` as JSON."""
        program = "\n".join(
            [
                "import json, pathlib, sys",
                "from hermes_state import SessionDB",
                "globals().update(json.loads(sys.argv[2]), result=None)",
                "db = SessionDB(db_path=pathlib.Path(sys.argv[1]))",
                textwrap.dedent(code),
                "db.close()",
                "print(json.dumps(result, default=repr))",
            ]
        )
        return [*self.offline, self.bin / "python", "-c", program, db, json.dumps(names)]

    def on_store(self, db, code, **names):
        return json.loads(run(self.command(db, code, **names), home=db.parent).stdout.splitlines()[-1])

    def assert_same_history(self, before, after, *flags):
        self.tool("same_history.py", *flags, before, after)

    def assert_sound(self, db):
        """The strict check of both indexes, by this release's own SQLite."""
        code = """
            result = [row[0] for row in db._conn.execute("PRAGMA integrity_check")]
            for index in ("messages_fts", "messages_fts_trigram"):
                db._conn.execute(f"INSERT INTO {index}({index}, rank) VALUES ('integrity-check', 1)")
        """
        assert self.on_store(db, code) == ["ok"]
