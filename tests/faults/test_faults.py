"""Short runs of the fault harness and of the crowd."""

import json
import sys
from pathlib import Path

import pytest
from faults.scenarios import SCENARIOS
from support import RELEASES, ROOT, run

NEED_SPACE = ["dedupe", "optimize", "optimize-storage", "freeze", "export", "backup", "tidy", "recover"]

pytestmark = pytest.mark.recorded


def report_of(script, *arguments, status=0):
    python = ["env", f"PYTHONPATH={ROOT / 'tests'}:{ROOT / 'python'}", sys.executable]
    return json.loads(run([*python, Path(__file__).with_name(script), *arguments], status=status).stdout)


def test_every_writing_command_survives_faults_in_both_journal_modes():
    report = report_of("harness.py", "--faults", 4 * len(SCENARIOS))
    assert {"kill: killed", "tear: killed", "fail: refused", "fill: refused", "power: killed"} <= report["endings"].keys()


def test_a_full_disk_is_named_and_loses_nothing():
    report = report_of("harness.py", "--faults", 48, "--kind", "fill", *(f"--only={name}" for name in NEED_SPACE))
    assert report["endings"]["fill: refused"] > 12


def test_the_harness_catches_a_write_back_without_a_journal():
    planted = ["--only=dedupe", "--journal-mode=delete", "--kind=kill", "--plant=state.db-journal"]
    assert report_of("harness.py", "--faults", 30, *planted, status=1)["broken"]


@pytest.mark.parametrize(("command", "file"), [("append", "-wal"), ("freeze", ".cold"), ("export", "home")])
def test_a_power_cut_shows_a_sync_that_is_missing(command, file):
    campaign = ["harness.py", "--faults", 16, f"--only={command}", "--journal-mode=wal", "--kind=power"]
    assert report_of(*campaign, f"--plant={file}", status=1)["broken"]


@pytest.mark.parametrize("release", RELEASES[1:])
def test_eight_processes_share_a_store(release):
    done = report_of("crowd.py", "--seconds", 25, "--release", release)
    assert all(done.get(work) for work in ("round", "said", "prune", "search", "dedupe")), done
