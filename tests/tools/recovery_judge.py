"""Compares a recovered store with the undamaged one, and works out how much any tool could have got back."""

import hashlib
import sqlite3
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass

# These kinds rewrite pages without destroying a row.
KEEP_EVERY_ROW = ["split-wal", "stale-wal", "torn-copy"]


def connect(db):
    connection = sqlite3.connect(f"{db.resolve().as_uri()}?immutable=1", uri=True)
    connection.text_factory = bytes
    return closing(connection)


@dataclass
class Contents:
    """Each row's message, as a digest of its session and its values, and each session's live transcript."""

    message_of: dict
    live: dict

    @classmethod
    def of(cls, db):
        message_of, live = {}, defaultdict(list)
        with connect(db) as connection:
            columns = "id, active, session_id, role, content, tool_calls, tool_call_id, timestamp"
            for number, active, session, *values in connection.execute(f"SELECT {columns} FROM messages ORDER BY id"):
                # The gateway's copies differ only in their timestamps.
                message_of[number] = session, hashlib.sha256(repr(values[:-1]).encode()).digest(), values[-1]
                if active:
                    live[session.decode()].append(message_of[number][:2])
        return cls(message_of, dict(live))


def pages_of_rows(db):
    """The leaf and overflow pages of each row of `messages`, by id."""
    with connect(db) as connection:
        ids = (number for (number,) in connection.execute("SELECT id FROM messages ORDER BY id").fetchall())
        listing = "SELECT path, pageno, pagetype, ncell FROM dbstat WHERE name = 'messages' ORDER BY path"
        pages, on_leaf = {}, []
        for path, page, kind, cells in connection.execute(listing):
            if kind == b"leaf":
                on_leaf = [next(ids) for _ in range(cells)]
                pages |= {number: [page] for number in on_leaf}
            elif kind == b"overflow":
                pages[on_leaf[int(path.rsplit(b"/", 1)[1].split(b"+")[0], 16)]].append(page)
        return pages


class Judge:
    def __init__(self, original):
        self.bytes, self.truth, self.pages = original.read_bytes(), Contents.of(original), pages_of_rows(original)
        self.page_size = int.from_bytes(self.bytes[16:18], "big")
        self.messages = {message[:2] for message in self.truth.message_of.values()}

    def limit(self, damaged, kind):
        """The percentage of messages that have a row wholly on intact pages."""
        if kind in KEEP_EVERY_ROW:
            return 100.0
        data, size = damaged.read_bytes(), self.page_size

        def is_intact(page):
            return data[(page - 1) * size : page * size] == self.bytes[(page - 1) * size : page * size]

        whole = {self.truth.message_of[row][:2] for row, pages in self.pages.items() if all(map(is_intact, pages))}
        return 100 * len(whole) / len(self.messages)

    def score(self, recovered):
        """The percentage of messages that are back, the rows that the original lacks, and the right transcripts."""
        found = Contents.of(recovered)
        back = {message[:2] for message in found.message_of.values()} & self.messages
        known = set(self.truth.message_of.values())
        invented = [row for row, message in found.message_of.items() if message not in known]
        right = {session for session, live in self.truth.live.items() if found.live.get(session) == live}
        return 100 * len(back) / len(self.messages), invented, right
