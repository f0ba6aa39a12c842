"""The typed client's methods and errors."""

import json
import pickle
import re
import typing

import pytest
from package_support import conversation, tool_round
from support import ROOT, query, secateur

import secateur as package
from secateur import Policy, PruneRowStaleError, PruneRowUnresolvedError, Store

EAGER = Policy(prune_tokens=5000, protect_first_n=1, protect_last_n=4)


def rows(store):
    return query(store.path, "SELECT count(*) FROM messages")[0][0]


def handle_in(message):
    return re.search(r"recall:[0-9a-f]{16}", message["content"])[0]


def test_messages_come_back_as_they_were_given(store):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "größe 数据库 👍"}, image], "name": "ada"},
        *tool_round(0, ""),
        {"role": "assistant", "refusal": None, "score": {"a": [1, 2.5, True]}},
    ]
    ids = [store.append("s", messages[0]), *store.append_batch("s", iter(messages[1:]))]
    assert store.messages("s") == messages
    assert store.messages("s", last=2) == messages[2:] and store.messages("s", last=0) == []
    assert [message["_row_id"] for message in store.messages("s", row_ids=True)] == ids


def test_a_prune_costs_one_row_an_edit_and_loses_no_word(store):
    messages = conversation(8)
    store.append_batch("s", messages)
    report = store.prune("s", EAGER)
    assert (report["edits"], report["commit"], rows(store)) == (6, "in-place", len(messages) + 6)
    assert store.prune("s", EAGER)["reason"] == "not_rearmed"

    handle = handle_in(store.messages("s")[2])
    assert store.recall("s", handle) == messages[2]["content"] and store.handle(messages[2]) == handle
    page = store.recall_page("s", handle, offset=6, max_chars=5)
    assert page == {"content": "0 of ", "next_offset": 11, "total_chars": len(messages[2]["content"])}
    [hit] = store.search("output0", session_id="s", roles="tool")
    assert (hit["live"], hit["handle"]) == (False, handle)
    assert store.restore("s") == {"restored": 6, "missing": []}
    assert store.messages("s") == messages and rows(store) == len(messages)
    assert secateur(store.path, "context", "show", "s") == messages


def test_the_cost_policy_goes_by_the_cache_prices(store):
    store.append_batch("s", conversation(6))
    cost = Policy(strategy="cost", protect_first_n=1, protect_last_n=4)
    assert store.prune("s")["reason"] == "below_trigger"
    assert store.prune("s", cost | {"prices": {"read": 0.01, "write": 5}})["reason"] == "not_worth_the_cache"
    assert store.prune("s", cost | {"prices": {"read": 1, "write": 1}})["edits"] == 4


def test_a_prune_notices_what_another_process_wrote_since_the_last(store):
    store.append_batch("s", conversation(2))
    assert store.prune("s", EAGER)["edits"] == 0
    with Store(store.path) as other:
        other.append_batch("s", conversation(6)[5:])
    assert store.prune("s", EAGER)["edits"] == 4


def test_a_list_of_the_callers_own_is_planned_and_committed_once(store):
    store.append_batch("s", conversation(6))
    held = store.messages("s", row_ids=True)
    plan = store.plan(held, EAGER)
    changes = [(held[edit["index"]], held[edit["index"]] | {"content": edit["content"]}) for edit in plan["edits"]]
    assert store.rewrite_pruned_rows("s", changes, model_config_patch={"mark": plan["rearm_tokens"]}) == 4
    assert store.rewrite_pruned_rows("s", changes) == 0
    assert store.session_info("s")["model_config"] == {"mark": plan["rearm_tokens"]}
    assert store.recall("s", plan["edits"][0]["handle"]) == held[2]["content"]


def test_a_stale_row_is_told_from_an_ambiguous_one_and_neither_is_written(store):
    store.append_batch("s", [*conversation(1), *tool_round(0)])
    twice = tool_round(0)[1]
    with pytest.raises(PruneRowUnresolvedError) as ambiguous:
        store.rewrite_pruned_rows("s", [(twice, twice | {"content": "stub"})])
    assert type(ambiguous.value) is PruneRowUnresolvedError and ambiguous.value.refusal == "several_matches"

    held = store.messages("s", row_ids=True)[2]
    query(store.path, "UPDATE messages SET content = 'theirs' WHERE id = ?", held["_row_id"])
    with pytest.raises(PruneRowStaleError, match="reload") as stale:
        store.rewrite_pruned_rows("s", [(held, held | {"content": "stub"})])
    assert isinstance(stale.value, PruneRowUnresolvedError) and rows(store) == 5
    copy = pickle.loads(pickle.dumps(stale.value))
    assert (copy.kind, copy.refusal, str(copy)) == ("stale", "changed", str(stale.value))


def test_a_compaction_a_rewind_and_a_pop_keep_the_old_rows(store):
    store.append_batch("s", conversation(2))
    held = store.messages("s", row_ids=True)
    summary = {"role": "user", "content": "a summary"}
    assert store.archive_and_compact("s", [summary, *held[-2:]], held=held, tail_count=2) == 3
    assert store.pop("s") == conversation(2)[-1]
    assert store.rewind("s", store.messages("s", row_ids=True)[0]["_row_id"]) == 2
    assert (store.pop("s"), store.messages("s"), rows(store)) == (None, [], 8)
    assert len(store.search("output0")) == 1


def test_a_session_is_created_described_listed_and_deleted(store):
    id = store.create_session(title="Größe", model="m", source="web", model_config={"a": 1, "b": 2})
    store.append(id, {"role": "user", "content": "hello"})
    store.patch_model_config(id, {"a": None})
    store.set_model(id, "n")
    store.end_session(id, "done")
    info = store.session_info(id)
    assert (info["title"], info["model"], info["end_reason"], info["model_config"]) == ("Größe", "n", "done", {"b": 2})
    assert [entry["preview"] for entry in store.list_sessions(source="web")] == ["hello"]
    store.delete_session(id)
    assert [entry["id"] for entry in store.list_sessions()] == ["s"] and rows(store) == 0


def test_each_result_has_the_fields_that_its_type_promises(store):
    store.append_batch("s", conversation(6))
    plan = store.plan(store.messages("s"), EAGER)
    results = {
        package.PrunePlan: plan,
        package.Edit: plan["edits"][0],
        package.PruneReport: store.prune("s", EAGER),
        package.Page: store.recall_page("s", plan["edits"][0]["handle"]),
        package.RecalledPage: store.recall_page("s", plan["edits"][0]["handle"], images=True),
        package.FitReport: store.fit("s", 10**6),
        package.Hit: store.search("start")[0],
        package.SessionInfo: store.session_info("s"),
        package.SessionEntry: store.list_sessions()[0],
        package.RestoreReport: store.restore("s"),
    }
    for shape, result in results.items():
        assert typing.get_type_hints(shape).keys() <= result.keys(), shape


def test_the_manual_names_every_method_of_the_server(store):
    section = (ROOT / "docs" / "rpc.md").read_text().split("\n## Methods\n")[1].split("\n## ")[0]
    documented = re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE)
    assert sorted(documented) == sorted(store._call("version")["methods"])


def test_a_result_of_fifty_megabytes_is_stored_and_recalled(store):
    body = "0123456789" * 5_000_000
    store.append_batch("s", tool_round(0, body))
    assert store.messages("s", last=1)[0]["content"] == body


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("message", "error", "words"),
    [
        ("hello", package.InvalidInputError, r"messages\[1\]: a message must be a JSON object"),
        ({"content": "hello"}, package.InvalidInputError, 'no "role"'),
        ({"role": "user", "content": b"bytes"}, package.InvalidInputError, "not JSON"),
        ({"role": "user", "content": float("nan")}, package.InvalidInputError, "not JSON"),
        ({"role": "user", "content": nested(110)}, package.LimitExceededError, "nested"),
        ({"role": "user", "content": nested(100_000)}, package.LimitExceededError, "nested"),
    ],
)
def test_a_bad_message_is_named_and_its_batch_is_not_written(store, message, error, words):
    with pytest.raises(error, match=words):
        store.append_batch("s", [{"role": "user", "content": "fine"}, message])
    assert store.messages("s") == []


def test_each_kind_of_failure_has_its_exception(store, tmp_path):
    with pytest.raises(package.NotFoundError, match="no session"):
        store.append("other", {"role": "user", "content": "x"})
    with pytest.raises(package.AlreadyExistsError):
        store.create_session("s")
    with pytest.raises(package.InvalidInputError, match="prune_token"):
        store.prune("s", {"prune_token": 1})
    store.append_batch("s", conversation(0))
    query(store.path, "INSERT INTO session_turn_leases VALUES ('s', 'someone', 0, 4e9)")
    with pytest.raises(package.LeasedError):
        store.pop("s")
    assert store.pop("s", lease_holder="someone") == conversation(0)[0]
    store.end_session("s", "compression")
    with pytest.raises(package.SessionClosedError):
        store.append("s", {"role": "user", "content": "x"})


def test_opening_creates_only_when_asked_and_leaves_other_files_alone(tmp_path, monkeypatch):
    with pytest.raises(package.NotFoundError):
        Store(tmp_path / "missing.db", create=False)
    (tmp_path / "notes.db").write_text(json.dumps(conversation(1)))
    with pytest.raises(package.SecateurError) as refused:
        Store(tmp_path / "notes.db")
    assert refused.value.kind == "not_a_store" and json.loads((tmp_path / "notes.db").read_text())
    assert [file.name for file in tmp_path.iterdir()] == ["notes.db"]

    monkeypatch.chdir(tmp_path)
    Store("-größe ?.db").close()
    assert (tmp_path / "-größe ?.db").exists()


def test_numbers_of_any_size_come_back_or_are_refused(store):
    message = {"role": "user", "content": "pay", "wei": 10**40 + 1, "parts": [-(2**64) - 1, 0.1, 1e300]}
    store.append("s", message)
    assert store.messages("s")[0].items() >= message.items()
    lengthen = "UPDATE messages SET display_metadata = replace(display_metadata, ?, ?)"
    query(store.path, lengthen, str(message["wei"]), "9" * 5000)
    assert hex(store.messages("s")[0]["wei"]) == hex(10**5000 - 1)

    config = {"seed": 2**64 - 1, "low": -(2**63), "share": 0.1, "tiny": 1e-7, "whole": 1.0}
    store.patch_model_config("s", config)
    with pytest.raises(package.InvalidInputError, match="more digits"):
        store.patch_model_config("s", {"seed": [2**64 + 1]})
    with pytest.raises(package.InvalidInputError, match="more digits"):
        store.create_session(model_config={"seed": 2**64 + 1})
    assert store.session_info("s")["model_config"] == config


def test_a_stub_that_leaves_keys_out_loses_none_of_their_values(store):
    call, result = tool_round(0)
    metadata = {"reactions": ["thumbs"], "pane": "leftmost"}
    store.append_batch("s", [call, result | {"artifact": "seedlist", "wei": 10**30 + 1, "display_metadata": metadata}])
    original = store.messages("s", row_ids=True)[1]
    stub = {"role": "tool", "tool_call_id": "call_0", "content": f"[short] {store.handle(original)}"}
    assert [store.rewrite_pruned_rows("s", [(original, stub)]) for _ in range(2)] == [1, 0]
    stored = str(query(store.path, "SELECT * FROM messages"))
    assert [stored.count(word) for word in ["seedlist", str(10**30 + 1), "thumbs", "leftmost"]] == [1, 1, 1, 1]


def test_a_branch_adopts_its_originals_once(store):
    store.append_batch("s", conversation(6))
    edits = store.prune("s", EAGER)["edits"]
    store.append_batch(store.create_session("branch", parent_id="s"), store.messages("s"))
    assert [store.adopt_originals("branch") for _ in range(2)] == [edits, 0]
    query(store.path, "DELETE FROM messages WHERE session_id = 's'")
    assert store.recall("branch", handle_in(store.messages("branch")[2])) == conversation(6)[2]["content"]


def test_a_deletion_names_its_traces_or_erases_them(store):
    for session in ["s", store.create_session("other")]:
        store.append(session, {"role": "user", "content": "marigold"})
    assert "search_indexes" in [trace["kind"] for trace in store.delete_session("other")]
    assert store.delete_session("s", erase=True) == []
    assert not any(b"marigold" in file.read_bytes() for file in store.path.parent.glob("state.db*"))
