"""The plugin folder under a stand-in for the releases after 0.22, which follows their published interfaces."""

import hashlib
import importlib.util
import json
import sys
from collections import namedtuple
from types import ModuleType, SimpleNamespace

import pytest
from package_support import conversation
from support import BINARY, query, run

from secateur import Store

HeldMessage = namedtuple("HeldMessage", "role content tool_call_id row_id persisted db_row_snapshot")
PrunedRowChange = namedtuple("PrunedRowChange", "original replacement before")
SETTINGS = SimpleNamespace(protect_first=1, protect_last=4, proactive_prune_tokens=0)


class PruneRowUnresolved(RuntimeError):
    pass


class PruneRowStale(PruneRowUnresolved):
    pass


class ContextCompressor:
    """It takes no `minimum_context_length`, and has no `_effective_protect_first_n`."""

    context_length, threshold_tokens = 200_000, 150_000
    proactive_prune_min_result_chars, proactive_prune_min_reclaim_tokens = 8000, 4096

    def __init__(
        self, model, quiet_mode=False, max_tokens=None, protect_first_n=3, protect_last_n=20, proactive_prune_tokens=0
    ):
        self.max_tokens, self.proactive_prune_tokens = max_tokens, proactive_prune_tokens
        self.protect_first_n, self.protect_last_n = protect_first_n, protect_last_n
        self._session_id, self._proactive_prune_rearm_tokens = "", 0

    def bind_session_state(self, session_db=None, session_id="", *, persistence=None):
        self._session_id = session_id

    def prune_tool_results_only(self, messages, current_tokens=None, **more):
        pytest.fail("the user has not turned on Hermes's own prune")


class Messages:
    """The in-place writer. Its twins are archived copies with no mark of ours."""

    def __init__(self, db):
        self.db, self.patches = db, []

    def rewrite_pruned_rows(self, session_id, changes, *, model_config_patch=None, turn_lease_holder=None):
        ids = [self._row_of(session_id, change.original) for change in changes]
        snapshots = []
        for id, change in zip(ids, changes, strict=True):
            assert {key for key in change.before if change.before[key] != change.replacement[key]} <= {"content"}
            if change.replacement == change.before:
                snapshots.append(None)
                continue
            kept = "session_id, role, content, tool_call_id, timestamp, message_uid"
            twin = f"INSERT INTO messages ({kept}, active, compacted) SELECT {kept}, 0, 1 FROM messages WHERE id = ?"
            query(self.db, twin, id)
            query(self.db, "UPDATE messages SET content = ? WHERE id = ?", change.replacement["content"], id)
            snapshots.append(digest(change.replacement["content"]))
        self.patches.append(model_config_patch)
        return SimpleNamespace(rewritten=sum(map(bool, snapshots)), snapshots=tuple(snapshots))

    def _row_of(self, session_id, held):
        lookup = "SELECT id, content FROM messages WHERE session_id = ? AND active AND (id = ? OR tool_call_id = ?)"
        rows = query(self.db, lookup, session_id, held.row_id, None if held.row_id else held.tool_call_id)
        if len(rows) != 1:
            raise PruneRowUnresolved
        if rows[0][1] != held.content:
            raise PruneRowStale
        return rows[0][0]


def digest(body):
    return hashlib.sha256(body.encode()).hexdigest()


@pytest.fixture
def db(tmp_path):
    with Store(tmp_path / "state.db") as store:
        store.append_batch(store.create_session("s"), conversation(6))
    return tmp_path / "state.db"


@pytest.fixture
def engine(tmp_path, monkeypatch):
    """As the loader of context engines gets it: from the folder, and with no clone."""
    run([BINARY, "plugin", "enable", "--prune-tokens", 5000], home=tmp_path)
    config = {"plugins": json.loads(run([BINARY, "--json", "config", "get", "plugins"], home=tmp_path).stdout)}
    modules = {
        "agent.context_compressor": {"ContextCompressor": ContextCompressor},
        "agent.agent_init": {
            "_parse_compression_config": lambda agent, config: SETTINGS,
            "_compressor_max_tokens": lambda agent: agent.max_tokens,
        },
        "agent.session_persistence": {"_durable_content": str},
        "hermes_cli.config": {"load_config_readonly": lambda: config},
        "hermes_constants": {"get_hermes_home": lambda: tmp_path},
        "persistence_assembly": {"store_location": lambda scope: scope.profile_dir / "state.db"},
        "persistence.conversation.messages": {
            "HeldMessage": HeldMessage,
            "PrunedRowChange": PrunedRowChange,
            "NewMessage": SimpleNamespace(from_live=dict),
        },
    }
    for name, members in modules.items():
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
        vars(sys.modules[name]).update(members)
    spec = importlib.util.spec_from_file_location(tmp_path.name, tmp_path / "plugins" / "secateur" / "__init__.py")
    monkeypatch.setitem(sys.modules, spec.name, importlib.util.module_from_spec(spec))
    spec.loader.exec_module(sys.modules[spec.name])
    engines = []
    sys.modules[spec.name].register(SimpleNamespace(register_context_engine=engines.append))
    return engines[0]


def bind(engine, db, session="s", *, read_only=False):
    """Returns the handle, and the messages that the agent holds. The old store object has none of its methods."""

    def record(id):
        [(parent,)] = query(db, "SELECT parent_session_id FROM sessions WHERE id = ?", id)
        return SimpleNamespace(parent_session_id=parent)

    repositories = {"messages": Messages(db), "sessions": SimpleNamespace(get=record)}
    persistence = SimpleNamespace(scope=SimpleNamespace(profile_dir=db.parent), read_only=read_only, **repositories)
    engine.bind_session_state(object(), session, persistence=persistence)
    return persistence, [message | {"_db_persisted": True} for message in conversation(6)]


def recalled(engine, stub):
    return json.loads(engine.handle_tool_call("recall", {"handle": stub["content"][-23:]}))["content"]


def test_hermess_writer_commits_our_plan_and_its_twins_are_recalled(engine, db):
    persistence, held = bind(engine, db)
    pruned, count = engine.prune_tool_results_only(held, current_tokens=30_000, cold_cache=False, turn_start=None)
    assert count == 4 and len(query(db, "SELECT 1 FROM messages")) == len(held) + 4
    assert query(db, "SELECT content FROM messages WHERE active ORDER BY id") == [(m["content"],) for m in pruned]
    assert pruned[2]["_db_row_snapshot"] == digest(pruned[2]["content"])
    assert persistence.messages.patches == [{"_proactive_prune_rearm_tokens": engine._proactive_prune_rearm_tokens}]
    assert recalled(engine, pruned[2])[:5000] == held[2]["content"][:5000]


@pytest.mark.parametrize("edit", ["content = 'theirs'", "tool_call_id = 'gone'"])
def test_a_row_that_changed_or_cannot_be_found_is_spared_from_the_next_prune(engine, db, edit):
    _, held = bind(engine, db)
    query(db, f"UPDATE messages SET {edit} WHERE tool_call_id = 'call_1'")
    assert engine.prune_tool_results_only(held, 30_000) == (held, 0)
    assert not query(db, "SELECT 1 FROM messages WHERE NOT active")
    pruned, count = engine.prune_tool_results_only(held, 30_000)
    assert count == 3 and pruned[4] is held[4]


def test_with_a_read_only_handle_nothing_is_written(engine, db):
    persistence, held = bind(engine, db, read_only=True)
    assert engine.prune_tool_results_only(held, 30_000) == (held, 0)
    assert not persistence.messages.patches and not query(db, "SELECT 1 FROM messages WHERE NOT active")


def test_a_branch_keeps_its_originals_when_hermes_deletes_the_parent(engine, db):
    _, held = bind(engine, db)
    pruned, _ = engine.prune_tool_results_only(held, 30_000)
    with Store(db) as store:
        store.append_batch(store.create_session("branch", parent_id="s"), store.messages("s"))
    bind(engine, db, "branch")
    query(db, "DELETE FROM messages WHERE session_id = 's'")
    assert recalled(engine, pruned[2])[:5000] == held[2]["content"][:5000]
