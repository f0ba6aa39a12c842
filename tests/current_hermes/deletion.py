"""What deleting and pruning leave behind. The caller names the sessions; leases are not modelled."""

import hashlib
import json
import re
import time

from .ledger import canonical, fingerprint, finish_digest, keys, put

SPILLED_FILE = re.compile(r"spillover(?:/|\\+)([\w.-]+)", re.ASCII)
TABLES = ["sessions", "messages", "session_admissions", "worker_executions", "worker_receipts", "gateway_routing"]


class Busy(Exception):
    """A turn or a worker of the session has not ended."""


def delete(connection, sessions):
    if any(_is_busy(connection, session) for session in sessions):
        raise Busy(sessions)
    for session in sessions:
        _remove(connection, session, expires=False)


def prune(connection, sessions):
    """Skips busy sessions, and takes a local conversation whole or not at all. Returns the sessions that went."""
    conversations, derived = {}, set()
    for policy in map(_object, keys(connection, "local_policy.v1:").values()):
        members = {policy.get("session_id"), _current_segment(policy), *policy.get("lineage", [])} - {None}
        conversations |= dict.fromkeys(members, members)
        if policy.get("request_id", "").startswith(("bot-chat:", "a2a:")):
            derived |= members
    for row in connection.execute("SELECT id, source FROM sessions").fetchall():
        is_generated = row["source"] == "api_server" and re.fullmatch("api-[0-9a-f]{16}", row["id"])
        if is_generated or row["source"] == "bot_room":
            derived.add(row["id"])

    def can_go(session):
        return all(it in sessions and not _is_busy(connection, it) for it in conversations.get(session, [session]))

    going = list(filter(can_go, sessions))
    for session in going:
        _remove(connection, session, expires=session not in derived)
    return going


def remains(connection):
    """All that a delete touches, for comparing two stores. JSON values are decoded, and the time of retiring is 0."""
    found = {table: sorted(connection.execute(f"SELECT * FROM {table}"), key=repr) for table in TABLES}
    for key, value in keys(connection, "").items():
        decoded = _object(value)
        if isinstance(decoded.get("retired_at"), float | int):
            decoded["retired_at"] = 0
        found[key] = decoded or value
    return found


def _object(text):
    try:
        value = json.loads(text)
    except (TypeError, ValueError):
        return {}
    return value if isinstance(value, dict) else {}


def _current_segment(policy):
    return policy.get("entry", {}).get("session_id")


def _ledger_of(connection, session):
    admissions = connection.execute("SELECT * FROM session_admissions WHERE target_session_id = ?", [session])
    workers = connection.execute("SELECT * FROM worker_executions WHERE session_id = ?", [session])
    return admissions.fetchall(), workers.fetchall()


def _is_busy(connection, session):
    admissions, workers = _ledger_of(connection, session)
    return any(row["status"] != "terminal" for row in admissions + workers)


def _remove(connection, session, expires):
    for row in connection.execute("SELECT content, api_content FROM messages WHERE session_id = ?", [session]):
        for name in SPILLED_FILE.findall(f"{row['content']} {row['api_content']}"):
            put(connection, f"spillover.retired.v1.{name}", json.dumps(name))
    admissions, workers = _ledger_of(connection, session)
    for admission in admissions:
        _retire_admission(connection, admission)
    for worker in workers:
        _retire_worker(connection, worker)
    _blank_mutations(connection, session)
    _unbind(connection, session)
    marker = {"retired_at": time.time(), "own": True} | ({"expires": True} if expires else {})
    put(connection, f"retired_session.v1.{session}", json.dumps(marker))
    connection.execute("UPDATE sessions SET parent_session_id = NULL WHERE parent_session_id = ?", [session])
    connection.execute("DELETE FROM messages WHERE session_id = ?", [session])
    connection.execute("DELETE FROM sessions WHERE id = ?", [session])


def _retire_admission(connection, admission):
    name, payload = admission["admission_id"], json.loads(admission["payload_json"])
    for part in ("attachments_v1", "native_text_v1", "api_turn_v1"):
        for file in payload.get(part, {}).get("media", []):
            put(connection, f"media.retired.v1.{hashlib.sha256(file['path'].encode()).hexdigest()}", json.dumps(file))
    if stored := _object(keys(connection, f"admission.result.v1.{name}").get("")):
        stored.pop("_stored", None)
        for key in ("last_reasoning", "tools", "_turn_user_row"):
            stored["result"].pop(key, None)
        stored["result"]["messages"] = []
        put(connection, f"admission.result.v1.{name}", canonical(stored))
    tombstone = admission | {"payload_json": "{}", "lineage_json": "[]", "retired_at": time.time()}
    put(connection, f"terminal_admission.v1.{name}", canonical(tombstone))
    asked = {"principal": admission["principal_id"], "request": admission["request_id"]}
    put(connection, f"terminal_identity.v1.{fingerprint(admission['target_session_id'], asked)}", json.dumps(name))
    connection.execute("DELETE FROM session_admissions WHERE admission_id = ?", [name])


def _retire_worker(connection, worker):
    name = worker["execution_id"]
    receipts = connection.execute("SELECT * FROM worker_receipts WHERE execution_id = ? ORDER BY sequence", [name])
    receipts = receipts.fetchall()
    for receipt in receipts:
        del receipt["execution_id"]
        if receipt["payload_digest"] != finish_digest(worker["session_id"]):
            receipt["result_json"] = None
    put(connection, f"terminal_worker.v1.{name}", canonical(worker | {"receipts": receipts, "retired_at": time.time()}))
    for table in ("worker_receipts", "worker_executions"):
        connection.execute(f"DELETE FROM {table} WHERE execution_id = ?", [name])


def _blank_mutations(connection, session):
    for name, value in keys(connection, "mutation.v1.").items():
        receipt = _object(value)
        result = receipt.get("result", {})
        named = [result.get(key) for key in ("session_id", "target_session_id", "previous_target_session_id")]
        if session in (*named, (result.get("target_message") or {}).get("session_id")):
            result.update(dict.fromkeys(result.keys() & {"target_message", "summary", "title"}))
            put(connection, f"mutation.v1.{name}", canonical(receipt))


def _unbind(connection, session):
    gone = [prefix + session for prefix in ("api.settings.v1.", "api.binding.v1.", "viewer_close.v1:")]
    for name, value in keys(connection, "local_policy.v1:").items():
        if _current_segment(_object(value)) == session:
            gone.append(f"local_policy.v1:{name}")
    for name, value in keys(connection, "api.conversation.v1.").items():
        if value == session:
            gone.append(f"api.conversation.v1.{name}")
    connection.executemany("DELETE FROM state_meta WHERE key = 'gateway.' || ?", [[key] for key in gone])
    for route in connection.execute("SELECT rowid, entry_json FROM gateway_routing").fetchall():
        if _object(route["entry_json"]).get("session_id") == session:
            connection.execute("DELETE FROM gateway_routing WHERE rowid = ?", [route["rowid"]])
