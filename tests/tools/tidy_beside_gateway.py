"""Runs `sessions tidy` while two users chat with a real gateway, and prints what happened as JSON.

    unshare -n tidy_beside_gateway.py PEER HOME SECATEUR

HOME has a bloated store that has had its one rewrite. A probe takes the write lock every 20 ms, as a write of Hermes's
would, and keeps its longest wait.
"""

import json
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gateway import Gateway, output_of

peer, home, secateur = map(Path, sys.argv[1:])
db, is_done = home / "state.db", threading.Event()


def chat(nick):
    tags = []
    while not is_done.is_set() or len(tags) < 4:
        tags.append(gateway.turn(nick, [output_of(lines) for lines in (160, 380, 380)]))
    return tags


def longest_wait():
    connection, longest = sqlite3.connect(db, timeout=60, isolation_level=None), 0
    while not is_done.wait(0.02):
        started = time.monotonic()
        connection.executescript("BEGIN EXCLUSIVE; COMMIT")
        longest = max(longest, time.monotonic() - started)
    connection.close()
    return longest


with Gateway(peer, home, 64_000, proactive_prune_tokens=16_000) as gateway, ThreadPoolExecutor() as pool:
    chats = [pool.submit(chat, nick) for nick in ("ann", "bob")]
    while len(gateway.requests) < 4:
        time.sleep(0.1)
    probe, bytes_before = pool.submit(longest_wait), db.stat().st_size
    command = [secateur, "--json", "--yes", "sessions", "tidy", "--backup-to", home / "nightly"]
    tidy = subprocess.run(command, env=gateway.env, stdout=subprocess.PIPE)
    result = {"bytes_before": bytes_before, "bytes_after": db.stat().st_size, "status": tidy.returncode}
    is_done.set()
    result |= {"turns": [tag for tags in chats for tag in tags.result()], "longest_wait": probe.result()}
print(json.dumps(result | {"report": json.loads(tidy.stdout)}))
