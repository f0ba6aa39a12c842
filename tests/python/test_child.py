"""The child process: threads, forks, deaths, and what is left behind."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from package_support import lossy_binary
from support import ROOT

from secateur import ChildDiedError, SecateurError, Store, _binary

OK = {"role": "user", "content": "ok"}


def child_of(store):
    return store._child._process.popen.pid


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def open_stores(pid):
    return [link for link in Path(f"/proc/{pid}/fd").iterdir() if "state.db" in os.path.realpath(link)]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def contents(store):
    return [message["content"] for message in store.messages("s")]


def python(code, *arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", code, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


def test_threads_share_a_store_and_each_gets_its_own_answers(store):
    def append(number):
        return store.append("s", {"role": "user", "content": str(number)})

    with ThreadPoolExecutor(8) as pool:
        ids = list(pool.map(append, range(200)))
    assert {m["_row_id"]: int(m["content"]) for m in store.messages("s", row_ids=True)} == dict(
        zip(ids, range(200), strict=True)
    )


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forks_get_children_of_their_own_even_while_a_thread_is_in_a_call(store):
    ours, stop = child_of(store), threading.Event()

    def keep_calling():
        while not stop.is_set():
            store.session_info("s")

    def fork(name):
        if pid := os.fork():
            return pid
        status = 1
        try:
            signal.alarm(60)
            store.append_batch("s", [{"role": "user", "content": name}])
            status = int(child_of(store) == ours)
            store.close()
        finally:
            os._exit(status)

    with ThreadPoolExecutor() as pool:
        caller = pool.submit(keep_calling)
        statuses = [os.waitpid(pid, 0)[1] for pid in [fork(name) for name in "abcd"]]
        stop.set()
        caller.result()
    assert statuses == [0] * 4 and sorted(contents(store)) == list("abcd") and child_of(store) == ours


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_that_lives_on_does_not_keep_the_parents_child_alive(store):
    process = store._child._process.popen
    if not (pid := os.fork()):
        time.sleep(60)
        os._exit(0)
    store.close()
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    assert process.returncode == 0


def test_an_idle_child_holds_no_connection(store):
    store.append("s", OK)
    wait_until(lambda: not open_stores(child_of(store)))
    store.append("s", OK)
    store.release()
    assert not open_stores(child_of(store)) and contents(store) == ["ok", "ok"]


def test_the_child_ends_with_close_and_with_the_object(tmp_path):
    closed, dropped = Store(tmp_path / "state.db"), Store(tmp_path / "state.db")
    children = [child_of(closed), child_of(dropped)]
    assert all(map(is_running, children))
    closed.close()
    del dropped
    gc.collect()
    assert not any(Path(f"/proc/{pid}").exists() for pid in children)
    with pytest.raises(SecateurError, match="is closed"):
        closed.list_sessions()


@pytest.mark.parametrize("ending", ["pass", "os._exit(0)", "os.kill(os.getpid(), 9)"])
def test_the_child_ends_with_the_program(tmp_path, ending):
    start = "import os, sys, secateur; store = secateur.Store(sys.argv[1])"
    done = python(f"{start}; print(store._child._process.popen.pid, flush=True); {ending}", tmp_path / "state.db")
    assert done.stderr == ""
    wait_until(lambda: not is_running(int(done.stdout)))


def test_the_package_loads_no_sqlite_and_nothing_outside_the_standard_library(tmp_path):
    code = """
import sys
before = set(sys.modules)
import secateur
secateur.Store(sys.argv[1]).create_session()
loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
print(*(loaded - sys.stdlib_module_names | loaded & {"sqlite3", "_sqlite3"}))
"""
    assert python(code, tmp_path / "state.db").stdout.split() == ["secateur"]


def test_a_child_that_was_killed_between_calls_is_replaced(store):
    os.kill(child_of(store), signal.SIGKILL)
    wait_until(lambda: store._child._process.popen.poll() is not None)
    store.append("s", OK)
    assert contents(store) == ["ok"]


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("batch", [[OK], [OK, OK], [OK | {"timestamp": 5.0}], [OK | {"content": "\ud800", "x": [1]}]])
def test_an_append_during_which_the_child_dies_raises_and_its_repeat_writes_once(store, monkeypatch, when, batch):
    store.append("s", OK)
    monkeypatch.setenv("SECATEUR_BIN", lossy_binary(store.path.parent, "append", when=when, times=2)[0])
    with Store(store.path) as lossy:
        for _ in range(2):
            with pytest.raises(ChildDiedError, match="status 9"):
                lossy.append_batch("s", batch)
            assert len(contents(lossy)) == 1 + len(batch) * (when == "after")
        ids = lossy.append_batch("s", batch)
        assert ids == [message["_row_id"] for message in lossy.messages("s", row_ids=True)[1:]]
        assert len(ids) == len(batch)
        # Once it has succeeded, the same words are a new message.
        lossy.append_batch("s", batch)
        assert len(contents(lossy)) == 1 + 2 * len(batch)


def test_after_an_interrupt_no_call_gets_the_reply_of_another(store):
    def interrupt(*_):
        raise KeyboardInterrupt

    os.kill(child_of(store), signal.SIGSTOP)
    previous = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    with pytest.raises(KeyboardInterrupt):
        store.append("s", OK)
    signal.signal(signal.SIGALRM, previous)
    assert store.session_info("s")["id"] == "s"
    store.append("s", OK)
    assert contents(store) == ["ok"]


def test_a_program_that_is_missing_or_speaks_another_protocol_is_named(tmp_path, monkeypatch):
    program = tmp_path / "other"
    monkeypatch.setenv("SECATEUR_BIN", str(program))
    with pytest.raises(SecateurError, match="which is no program"):
        Store(tmp_path / "state.db")
    program.write_text("""#!/bin/sh\nread request; echo '{"result": {"protocol": 2, "version": "9.0"}}'""")
    program.chmod(0o755)
    with pytest.raises(SecateurError, match=r"9\.0 speaks protocol 2"):
        Store(tmp_path / "state.db")


def test_the_plugins_program_runs_after_a_restore_has_dropped_its_mode(tmp_path, monkeypatch):
    (program := tmp_path / "bin" / "secateur").parent.mkdir()
    program.touch(mode=0o644)
    monkeypatch.delenv("SECATEUR_BIN", raising=False)
    monkeypatch.setattr(_binary, "__file__", str(tmp_path / "secateur" / "_binary.py"))
    assert _binary.find_binary() == program
