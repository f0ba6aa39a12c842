"""The model of current Hermes judges what our commands leave."""

import itertools
import json
import random

import pytest
from current_hermes import deletion, ledger, readers, writers
from current_hermes.schema import insert, opened, upgrade
from support import BINARY, copy_store, query, run, secateur

from secateur import Store

LONG_AGO = 1.7e9
STUB = "[terminal] ran `make` -> exit 0, 9 lines output"
SAID = ["role", "content", "tool_calls", "tool_call_id", "message_uid"]


@pytest.fixture
def db(hermes_22, tmp_path):
    path = tmp_path / "home" / "state.db"
    path.parent.mkdir()
    hermes_22.on_store(path, "pass")
    upgrade(path)
    return path


def start(connection, session, **columns):
    ended = {"started_at": LONG_AGO, "ended_at": LONG_AGO + 1, "end_reason": "user_exit"}
    insert(connection, "sessions", {"id": session, "source": "cli"} | ended | columns)


class Chat:
    """Plays random steps on a session. With `restamps`, copies get new timestamps, as the gateway's do."""

    def __init__(self, connection, session, rng, restamps):
        self.connection, self.session, self.rng, self.restamps = connection, session, rng, restamps
        self.clock = itertools.count(LONG_AGO)

    def live(self):
        return readers.replay(self.connection, self.session)

    def new(self, role, content, **more):
        now = next(self.clock)
        return {"role": role, "content": content, "timestamp": now, "message_uid": f"{self.session}:{now}"} | more

    def turn(self):
        name = f"call{next(self.clock):.0f}"
        calls = [{"id": name, "type": "function", "function": {"name": "terminal", "arguments": "{}"}}]
        for message in [
            self.new("user", self.rng.choice(["go on", name])),
            self.new("assistant", None, tool_calls=json.dumps(calls)),
            self.new("tool", f"output of {name} " * 9, tool_call_id=name, tool_name="terminal"),
            self.new("assistant", "done"),
        ]:
            writers.append(self.connection, self.session, message)
        ledger.admit(self.connection, self.session, name, "go on")

    def copied(self, rows):
        now = next(self.clock)
        is_restamped = self.restamps and self.rng.random() < 0.7
        for row in rows:
            changes = {"content": STUB} if row["role"] == "tool" and self.rng.random() < 0.2 else {}
            yield (
                row | changes | ({"timestamp": now + row["id"] / 1e6} if is_restamped and row["role"] != "user" else {})
            )

    def prune_by_copying(self):
        writers.compact(self.connection, self.session, list(self.copied(self.live())))

    def compact(self):
        live = self.live()
        tail = list(self.copied(live[self.rng.randint(0, len(live)) :]))
        summary = [self.new("user", f"[CONTEXT COMPACTION] {next(self.clock)}", _compressed_summary=1)]
        if tail and tail[0]["role"] == "assistant" and self.rng.random() < 0.5:
            tail[0] |= {"content": summary.pop()["content"], "_compressed_summary": 1}
        writers.compact(self.connection, self.session, summary + tail, tail=len(tail))

    def prune_in_place(self):
        for row in self.live():
            if row["role"] == "tool" and row["content"] != STUB and self.rng.random() < 0.6:
                writers.prune_in_place(self.connection, self.session, row["id"], STUB)

    def undo(self):
        if asked := [row["id"] for row in self.live() if row["role"] == "user"]:
            writers.undo(self.connection, self.session, self.rng.choice(asked[-2:]))

    def play(self):
        steps = [self.turn, self.prune_by_copying, self.compact, self.prune_in_place, self.undo]
        for step in [self.turn, *self.rng.choices(steps, weights=[4, 4, 2, 2, 1], k=16)]:
            step()


def grow(db, seed, restamps):
    """Twenty conversations. Every fourth goes on in a second segment, which starts with the first one's live rows."""
    rng, chains = random.Random(seed), []
    with opened(db) as connection:
        for number in range(20):
            chain = [f"s{number}", f"s{number}-next"][: 2 if number % 4 == 0 else 1]
            start(connection, chain[0], end_reason="compression" if chain[1:] else "user_exit")
            chat = Chat(connection, chain[0], rng, restamps)
            chat.play()
            for segment in chain[1:]:
                start(connection, segment, parent_session_id=chain[0])
                writers.compact(connection, segment, chat.live())
                chat.session = segment
                chat.play()
            ledger.run_worker(connection, chain[-1], f"worker{number}", "what the worker read")
            ledger.bind(connection, chain[-1], chain)
            chains.append(chain)
    return chains


def displays(db, chains):
    """What each reader gives, now and after an undo of half and of all the live rows. The store is left as it is."""
    found = {}
    with opened(db) as connection:
        for undone, chain in itertools.product([0, 0.5, 1], chains):
            live = readers.replay(connection, chain[-1])
            if live and undone:
                writers.undo(connection, chain[-1], live[0 if undone == 1 else len(live) // 2]["id"])
            views = {"chain": readers.resumed(connection, *chain)}
            for session in chain:
                views[f"replay {session}"] = readers.replay(connection, session)
                views[f"resume {session}"] = readers.resumed(connection, session)
                views[f"paged {session}"] = readers.paged(connection, session)
            for name, rows in views.items():
                found[chain[0], name, undone] = [(tuple(row[key] for key in SAID), row["timestamp"]) for row in rows]
        connection.rollback()
    return found


def remains(db):
    """Without the revision, which any change may raise."""
    with opened(db) as connection:
        connection.execute("UPDATE sessions SET transcript_revision = 0")
        found = deletion.remains(connection)
        connection.rollback()
    return found


def texts_shown(db, chains):
    return [[entry["text"] for entry in secateur(db, "sessions", "show", chain[-1])] for chain in chains]


@pytest.mark.parametrize("restamps", [False, True])
@pytest.mark.parametrize("flags", [[], ["--online"]])
def test_random_histories_look_the_same_after_a_dedupe(db, restamps, flags):
    chains = grow(db, f"{restamps} {flags}", restamps)
    before, stored, shown = displays(db, chains), remains(db), texts_shown(db, chains)
    revisions = dict(query(db, "SELECT id, transcript_revision FROM sessions"))
    report = secateur(db, "sessions", "dedupe", *flags)
    assert report["rows_removed"] > 300
    for view, new in displays(db, chains).items():
        old, remaining = before[view], iter(before[view])
        # In a chain, a summary that a later segment merged into a message stands for that message's first showing.
        merged = {said[-1] for said, _ in new if view[1] == "chain" and str(said[1]).startswith("[CONTEXT COMPACTION]")}
        lost = {said[-1] for said in dict(old).keys() - dict(new).keys()} - merged
        loses_only_repeats = all(line in remaining for line in new) and not lost
        assert new == old or (restamps and loses_only_repeats and not view[1].startswith("replay")), view
    assert restamps or texts_shown(db, chains) == shown
    raised = {name for name, now in query(db, "SELECT id, transcript_revision FROM sessions") if now > revisions[name]}
    assert raised == {session["session_id"] for session in report["plan"]["sessions"] if session["removed"]["rows"]}
    secateur(db, "sessions", "undo", report["undo_file"])
    assert remains(db) == stored


def test_random_histories_are_the_same_after_a_freeze_and_a_thaw(db):
    chains = grow(db, "cold", restamps=True)
    before, stored, shown = displays(db, chains), remains(db), texts_shown(db, chains)
    hits = {hit["message_id"] for hit in secateur(db, "sessions", "search", "--limit", 9999, "output of")}
    secateur(db, "sessions", "freeze", "--all")
    with opened(db) as connection:
        assert ledger.keys(connection, "retired_session.v1.").keys() == set(itertools.chain(*chains))
    assert query(db, "SELECT 1 FROM sessions UNION SELECT 1 FROM session_admissions") == []
    assert texts_shown(db, chains) == shown
    assert len(secateur(db, "sessions", "search", "--frozen", "--limit", 9999, "output of")) == len(hits)
    secateur(db, "sessions", "thaw", *itertools.chain(*chains))
    assert displays(db, chains) == before
    assert remains(db) == stored
    with opened(db) as connection:
        assert all(ledger.takes_turns(connection, session) for session in itertools.chain(*chains))


def add_sessions_with_ledgers(db):
    sessions = {"plain": "cli", "other": "cli", "busy": "cli", "room": "bot_room", "bot": "cli"}
    sessions |= {"api-0123456789abcdef": "api_server", "api-named": "api_server"}
    with opened(db) as connection:
        for session, source in sessions.items():
            start(connection, session, source=source)
            spilled = {"role": "tool", "content": f"saved to cache/spillover/{session}.txt", "timestamp": LONG_AGO}
            writers.append(connection, session, spilled)
            ledger.admit(connection, session, "first", f"größe of {session}", media=[f"/media/{session}.png"])
            ledger.run_worker(connection, session, f"worker-{session}", "what the worker read")
            ledger.bind(connection, session, request="bot-chat:1" if session == "bot" else "request")
        ledger.admit(connection, "busy", "second", "still running", status="started")
    return list(sessions)


def test_delete_leaves_what_hermess_delete_leaves(db, tmp_path):
    add_sessions_with_ledgers(db)
    expected = copy_store(db, tmp_path / "model")
    with opened(expected) as connection:
        deletion.delete(connection, ["plain"])
        with pytest.raises(deletion.Busy):
            deletion.delete(connection, ["busy"])
    secateur(db, "sessions", "delete", "plain")
    run([BINARY, "--db", db, "--yes", "sessions", "delete", "busy"], status=1)
    assert remains(db) == remains(expected)


def test_prune_leaves_what_hermess_prune_leaves(db, tmp_path):
    sessions = add_sessions_with_ledgers(db)
    expected = copy_store(db, tmp_path / "model")
    with opened(expected) as connection:
        assert set(sessions) - set(deletion.prune(connection, sessions)) == {"busy"}
    secateur(db, "sessions", "prune", "--older-than", 1)
    assert remains(db) == remains(expected)


def test_upstreams_twin_is_shown_once_and_recalled_and_leaves_with_its_turn(db):
    with opened(db) as connection:
        start(connection, "s", ended_at=None, end_reason=None)
        chat = Chat(connection, "s", random.Random(1), restamps=False)
        chat.turn()
        asked, _, result, _ = chat.live()
        writers.prune_in_place(connection, "s", result["id"], STUB)
    assert [entry["text"] for entry in secateur(db, "sessions", "show", "s")][1:] == ["", result["content"], "done"]
    assert run([BINARY, "--db", db, "sessions", "export", "--format", "md", "-"]).stdout.count(result["content"]) == 1
    [hit] = secateur(db, "sessions", "search", "output")
    assert run([BINARY, "--db", db, "context", "recall", "s", hit["handle"]]).stdout.startswith(result["content"])
    with opened(db) as connection:
        writers.undo(connection, "s", asked["id"])
    assert secateur(db, "sessions", "search", "output") == secateur(db, "sessions", "show", "s") == []
    assert secateur(db, "sessions", "check")["findings"] == []


def test_upstreams_twin_stays_a_twin_through_an_import_and_an_undone_fit(db, tmp_path):
    with opened(db) as connection:
        start(connection, "s", ended_at=None, end_reason=None)
        chat = Chat(connection, "s", random.Random(1), restamps=False)
        chat.turn()
        writers.prune_in_place(connection, "s", chat.live()[2]["id"], STUB)
        for _ in range(12):
            chat.turn()

    def texts(store):
        return [entry["text"] for entry in secateur(store, "sessions", "show", "s")]

    shown, live = texts(db), secateur(db, "context", "show", "s")
    secateur(db, "sessions", "export", tmp_path / "out.jsonl")
    secateur(tmp_path / "other.db", "sessions", "import", tmp_path / "out.jsonl")
    assert texts(tmp_path / "other.db") == shown
    assert secateur(db, "context", "fit", "s", "--budget", 600)["folded"] > 4
    secateur(db, "context", "restore", "s", "--compaction")
    assert secateur(db, "context", "show", "s")[:4] == live[:4]
    assert texts(db)[:4] == shown[:4] and len(texts(db)) == len(shown)


def test_a_new_session_under_a_deleted_id_is_not_retired(db, monkeypatch):
    monkeypatch.setenv("SECATEUR_BIN", str(BINARY))
    with opened(db) as connection:
        start(connection, "s")
    markers = "SELECT key FROM state_meta WHERE key GLOB 'gateway.retired_session.*'"
    secateur(db, "sessions", "delete", "s")
    assert len(query(db, markers)) == 1
    with Store(db) as store:
        store.create_session("s")
    assert query(db, markers) == []


def test_stats_names_the_ledger_and_knows_that_retention_is_off(db):
    with opened(db) as connection:
        start(connection, "s")
        ledger.admit(connection, "s", "first", "x" * 100_000)
    report = secateur(db, "sessions", "stats")
    parts = {part["name"]: part["bytes"] // 100_000 for part in report["parts"]}
    assert (parts["gateway ledger"], parts["stored turn results"]) == (1, 3)
    assert (report["past_retention"], report["deletes_by_default"]) == ([], False)
    (db.parent / "config.yaml").write_text("sessions: {auto_prune: true}\n")
    assert secateur(db, "sessions", "stats", home=db.parent)["past_retention"] == ["s"]
