"""Real PostgreSQL servers and PgBouncer on loopback, started and stopped by the tests."""

import os
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from support import PEERS

PROGRAMS = {"15": Path("/usr/lib/postgresql/15/bin"), "18": PEERS / "postgres-18" / "bin"}
PASSWORD = "s3cret-w0rd"
# Both programs refuse to run as root.
UNPRIVILEGED = ["unshare", "--user", "--map-user=65534", "--map-group=65534"] if os.geteuid() == 0 else []


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)


class Daemon:
    def __init__(self):
        self.folder, self.port, self.process = Path(tempfile.mkdtemp(prefix="secateur-pg-")), free_port(), None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        shutil.rmtree(self.folder)

    def url(self, database="postgres", user="app", password=PASSWORD, host="127.0.0.1", **options):
        query = "&".join(f"{name}={value}" for name, value in options.items())
        return f"postgresql://{user}:{password}@{host}:{self.port}/{database}" + (f"?{query}" if query else "")

    def spawn(self, *command):
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen([*UNPRIVILEGED, *command], stdout=log, stderr=log)

    def kill(self):
        """Ends it and all its children at once, with no chance to clean up."""
        if self.process and self.process.poll() is None:
            pid = self.process.pid
            os.kill(pid, signal.SIGSTOP)
            children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
            for victim in [*map(int, children), pid]:
                with suppress(ProcessLookupError):
                    os.kill(victim, signal.SIGKILL)
            self.process.wait()


class Server(Daemon):
    """Its superuser is `app`. With `follows`, it is a standby of that server."""

    def __init__(self, release="15", follows=None, **settings):
        super().__init__()
        self.programs, self.data = PROGRAMS[release], self.folder / "data"
        assert self.programs.is_dir(), f"{self.programs} is missing: `.ci/run` installs it"
        if follows:
            self.tool("pg_basebackup", "-D", self.data, "-d", follows.url(), "-R", "-c", "fast", "--no-sync")
        else:
            (self.folder / "password").write_text(PASSWORD)
            login = ["-U", "app", "-A", "scram-sha-256", "--pwfile", self.folder / "password"]
            self.tool("initdb", "-D", self.data, "-E", "UTF8", "--locale=C", "--no-sync", *login)
        place = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": self.folder}
        self.settings = place | settings
        self.start()

    def tool(self, name, *arguments):
        done = subprocess.run(
            [*UNPRIVILEGED, self.programs / name, *map(str, arguments)], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def start(self):
        def is_up():
            # After a kill, it refuses to start until the last old process has gone.
            if self.process is None or self.process.poll() is not None:
                self.spawn(
                    self.programs / "postgres", "-D", self.data, *(f"--{it[0]}={it[1]}" for it in self.settings.items())
                )
            probe = [self.programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port)]
            return subprocess.run(probe).returncode == 0

        wait_for(is_up, f"the server in {self.folder}")

    def sql(self, *statements, database="postgres"):
        commands = [part for statement in statements for part in ("-c", statement)]
        return self.tool("psql", "-XqAt", "-v", "ON_ERROR_STOP=1", "-d", self.url(database), *commands).strip()

    def __exit__(self, *exception):
        # A clean stop also returns its shared memory.
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()
        super().__exit__(*exception)


class Bouncer(Daemon):
    """PgBouncer in transaction mode."""

    def __init__(self, server):
        super().__init__()
        (self.folder / "users").write_text(f'"app" "{PASSWORD}"\n')
        self.point_at(server)
        self.spawn(shutil.which("pgbouncer") or "/usr/sbin/pgbouncer", self.folder / "config.ini")

        def listens():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        wait_for(listens, "PgBouncer")

    def point_at(self, server):
        (self.folder / "config.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {self.port}\nunix_socket_dir =\nauth_type = scram-sha-256\n"
            f"auth_file = {self.folder}/users\npool_mode = transaction\nmax_client_conn = 500\n"
            "server_login_retry = 1\nserver_round_robin = 1\n"
        )
        if self.process:
            self.process.send_signal(signal.SIGHUP)


class Cutter(Daemon):
    """Relays connections to a server. At each commit, `choose` says how to cut the connection, if at all."""

    CUTS = ("before", "midway", "after", "silence")

    def __init__(self, server):
        super().__init__()
        self.choose, self.cuts = lambda: None, Counter()
        self.listener = socket.create_server(("127.0.0.1", self.port))
        threading.Thread(target=self.accept, args=[server.port], daemon=True).start()

    def url(self, **options):
        return super().url(**{"sslmode": "disable", "reply_timeout": 4} | options)

    def kill(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def accept(self, port):
        with suppress(OSError):
            while True:
                threading.Thread(target=self.relay, args=[self.listener.accept()[0], port], daemon=True).start()

    def relay(self, client, port):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([client, server], [], [])[0][0]
                data = source.recv(1 << 20)
                cut = source is client and data.endswith(b"COMMIT\0") and self.choose()
                if cut or not data:
                    break
                (server if source is client else client).sendall(data)
            if cut:
                self.cuts[cut] += 1
                server.sendall({"before": b"", "midway": data[: len(data) // 2]}.get(cut, data))
            if cut == "after":
                time.sleep(0.02)
            if cut == "silence":
                client.recv(1)
