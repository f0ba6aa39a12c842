"""Finding the `secateur` program that was installed with this package."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from ._errors import SecateurError


def find_binary() -> Path:
    """The program named by `SECATEUR_BIN`, or else the wheel's. `PATH` is ignored, as it may have another version."""
    named = os.environ.get("SECATEUR_BIN")
    for path in [Path(named)] if named else _installed():
        if path.is_file() and os.access(path, os.X_OK):
            return path.resolve()
    if named:
        raise SecateurError(f"SECATEUR_BIN names {named}, which is no program", "correct it or unset it")
    hint = "install the wheel or run `secateur plugin enable` again, or set SECATEUR_BIN"
    raise SecateurError("the secateur program is missing", hint)


def _installed() -> Iterator[Path]:
    site = Path(__file__).parents[1]
    # `secateur plugin enable` puts it here. So does `pip install --target`, whose RECORD file may say otherwise.
    own = site / "bin" / "secateur"
    # Restoring a backup of Hermes's takes away the permission to run it.
    if own.is_file() and not os.access(own, os.X_OK):
        with suppress(OSError):
            own.chmod(own.stat().st_mode | stat.S_IXUSR)
    yield own
    for distribution in metadata.distributions(name="secateur"):
        yield from (Path(str(file.locate())) for file in distribution.files or () if file.name == "secateur")
