"""Tells `secateur plugin status` that this Hermes process has loaded the plugin, by keeping a file locked.

The lock ends with the process, and is visible from outside a container, where a process id means nothing.
"""

import atexit
import fcntl
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TextIO

_held: dict[Path, TextIO] = {}


def announce(home: Path, summary: Mapping[str, object]) -> None:
    """Records the settings that this process started with. In a home that cannot be written, it does nothing."""
    folder = home / "plugin-data" / "secateur"
    path = folder / f"{os.getpid()}.json"
    if path in _held:
        return
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        for other in folder.glob("*.json"):
            _remove_if_unlocked(other)
        # Lock the file before giving it its final name, or another process could remove it as a leftover.
        draft = path.with_suffix(".draft")
        file = _held[path] = draft.open("w")
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        json.dump(summary, file, default=str)
        file.flush()
        draft.replace(path)
        atexit.register(_withdraw, path)


def _withdraw(path: Path) -> None:
    _held.pop(path).close()
    _remove_if_unlocked(path)


def _remove_if_unlocked(path: Path) -> None:
    with suppress(OSError), path.open() as file:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        path.unlink()
