"""The library's behaviour suite and its model of whole lives, on each kind of server."""

import os
import re
import subprocess
from contextlib import ExitStack

import pytest
from servers import Bouncer, Server
from support import ROOT


@pytest.mark.parametrize(("release", "is_pooled"), [("15", True), ("18", False)], ids=["15-pgbouncer", "18"])
def test_the_suites_of_a_file_pass_on_a_server(release, is_pooled):
    with ExitStack() as stack:
        server = stack.enter_context(Server(release, fsync="off"))
        assert server.sql("SHOW server_version").startswith(release)
        url = (stack.enter_context(Bouncer(server)) if is_pooled else server).url()
        env = {"SECATEUR_MODEL_STEPS": "400"} | os.environ | {"SECATEUR_TEST_SERVER": url}
        command = ["cargo", "test", "--test", "postgres", "--test", "life", "--", "--include-ignored"]
        done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        lives, behaviour = sorted(map(int, re.findall(r"ok\. (\d+) passed", done.stdout)))
        assert lives == 1 and behaviour > 140
        assert int(server.sql("SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'life%'")) >= 10
