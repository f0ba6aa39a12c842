"""`python -m secateur.hermes`: how `secateur plugin` asks Hermes's own Python whether the plugin would load.

The last line printed is a JSON list of problems.
"""

import json
import tempfile
from importlib import metadata
from pathlib import Path

from .._store import Store
from . import _prototype


def problems() -> list[str]:
    is_plugin_folder = (Path(__file__).parents[2] / "plugin.yaml").exists()
    if not is_plugin_folder and not metadata.entry_points(group="hermes_agent.plugins", name="secateur"):
        return ["the package can be imported but is not installed, so Hermes does not see its entry point"]
    try:
        _prototype().clone_for_agent()
        with tempfile.TemporaryDirectory() as scratch:
            Store(Path(scratch, "state.db")).close()
    except Exception as error:
        return [str(error)]
    return []


if __name__ == "__main__":
    print(json.dumps(problems()))
