"""Times searches in Hermes's own process: its store directly, and ours through the Python client.

Prints, for each kind of search, the mean seconds of ours and of Hermes's.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable, Sized
from functools import partial
from pathlib import Path

from hermes_state import SessionDB

from secateur import Store

COMMON = ["function", "error", "import", "failed test", "config file", "commit", "update", '"not found"']
ABSENT = "wordthatisnowhere"


def seconds(search: Callable[[], Sized], finds: bool) -> float:
    """The second run, so that both sides have their connection and their pages."""
    search()
    started = time.perf_counter()
    if bool(search()) != finds:
        raise SystemExit(f"{search} should {'' if finds else 'not '}have found something")
    return time.perf_counter() - started


def main() -> None:
    path = Path(sys.argv[1])
    hermes = SessionDB(db_path=path)
    with Store(path) as store:
        sides = [store.search, hermes.search_messages]
        indexed = [statistics.mean(seconds(partial(search, query), True) for query in COMMON) for search in sides]
        our_scan = seconds(partial(store.search, ABSENT, roles=["tool"]), False)
        their_scan = seconds(partial(hermes.search_messages, ABSENT, role_filter=["tool"]), False)
        print(json.dumps({"indexed": indexed, "deep": [our_scan, their_scan]}))
    hermes.close()


if __name__ == "__main__":
    main()
