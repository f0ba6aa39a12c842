"""The wheel, built with the debug profile and installed outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import ROOT, SAMPLE, run


@pytest.fixture
def wheel(tmp_path):
    # It shares what is compiled, but not the binary: maturin moves that, and other tests are running it.
    (tmp_path / "target" / "debug").mkdir(parents=True)
    for compiled in filter(Path.is_dir, (ROOT / "target" / "debug").iterdir()):
        (tmp_path / "target" / "debug" / compiled.name).symlink_to(compiled)
    options = ["--profile", "dev", "--auditwheel", "skip", "--target-dir", tmp_path / "target", "--out", tmp_path]
    subprocess.run([sys.executable, "-m", "maturin", "build", *options], cwd=ROOT, check=True)
    [built] = tmp_path.glob("*.whl")
    return built


def test_the_wheel_alone_does_the_main_job(wheel, tmp_path, monkeypatch):
    monkeypatch.delenv("SECATEUR_BIN")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        metadata = archive.read(next(name for name in names if name.endswith("/METADATA"))).decode()
    assert "secateur/py.typed" in names and not any(name.endswith((".so", ".pyc")) for name in names)
    assert all("extra ==" in line for line in metadata.splitlines() if line.startswith("Requires-Dist"))

    # One environment whose programs are not on PATH, and one plain folder.
    venv, folder, example = tmp_path / "venv", tmp_path / "folder", shutil.copy(ROOT / "examples/prune.py", tmp_path)
    python, pip = venv / "bin" / "python", [sys.executable, "-m", "pip"]
    run([sys.executable, "-m", "venv", "--without-pip", venv])
    subprocess.run([*pip, "install", "-q", "--no-index", "--target", folder, wheel], check=True)
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", os.fspath(folder))
        assert "recalled 12800 characters" in run([python, example], cwd=tmp_path).stdout
    subprocess.run([*pip, "--python", python, "install", "-q", "--no-index", wheel], check=True)
    assert "recalled 12800 characters" in run([python, example], cwd=tmp_path).stdout

    replay = [venv / "bin" / "secateur", "--json", "context", "replay", SAMPLE]
    report = json.loads(run(replay, cwd=tmp_path).stdout)
    assert report["rows"] == report["messages"] + report["edits"] > report["messages"]
    points = (
        "from importlib.metadata import entry_points as e; print(e(group='hermes_agent.plugins')['secateur'].load())"
    )
    assert "secateur.hermes" in run([python, "-c", points], cwd=tmp_path).stdout
