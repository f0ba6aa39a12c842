"""What the gateway records about a session besides its messages."""

import hashlib
import json

from .schema import insert


def canonical(value):
    return json.dumps(value, ensure_ascii=False, sort_keys=True, separators=(",", ":"))


def fingerprint(session, payload):
    return hashlib.sha256(canonical({"target": session, "payload": payload}).encode()).hexdigest()


def finish_digest(session):
    """The digest of the receipt with which a worker ends."""
    return fingerprint(session, {"operation": "execution.finish", "payload": {}})


def keys(connection, prefix):
    """The values in `state_meta` whose keys start with `gateway.` and the prefix, by the rest of the key."""
    start = f"gateway.{prefix}"
    rows = connection.execute("SELECT key, value FROM state_meta WHERE instr(key, ?) = 1", [start])
    return {row["key"].removeprefix(start): row["value"] for row in rows}


def put(connection, key, value):
    connection.execute("REPLACE INTO state_meta (key, value) VALUES (?, ?)", [f"gateway.{key}", value])


def admit(connection, session, request, text, reply="done", status="terminal", media=()):
    """One turn: its admission and, once it has ended, its stored result, which holds the reply only once."""
    payload = {"text": text} | ({"attachments_v1": {"media": [{"path": path} for path in media]}} if media else {})
    name = f"{session}/{request}"
    row = {"admission_id": name, "request_id": request, "principal_id": "gärtner", "target_session_id": session}
    row |= {"lineage_json": canonical([session]), "payload_json": canonical(payload), "intent": "queue"}
    row |= {"payload_digest": fingerprint(session, payload), "status": status, "owner_epoch": 1, "generation": 0}
    insert(connection, "session_admissions", row | {"outcome": "completed" if status == "terminal" else None})
    if status == "terminal":
        messages = [{"role": "tool", "content": f"output for {text}"}, {"role": "assistant", "content": None}]
        result = {"final_response": reply, "messages": messages, "last_reasoning": f"thoughts on {text}"}
        result |= {"tools": ["terminal"], "_turn_user_row": {"content": text}, "input_tokens": 7}
        stored = {"result": result, "_stored": {"v": 1, "reply_ref": 1}}
        put(connection, f"admission.result.v1.{name}", canonical(stored))


def run_worker(connection, session, execution, text, status="terminal"):
    """A worker with a receipt that holds text and, once it has ended, the closing one."""
    receipts = [(fingerprint(session, {"operation": "history.read"}), {"history": [text]})]
    if status == "terminal":
        receipts.append((finish_digest(session), {"ok": True}))
    row = {"execution_id": execution, "session_id": session, "kind": "cron", "owner_epoch": 1, "generation": 0}
    row |= {"status": status, "adoption_digest": "adopted", "last_sequence": len(receipts)}
    insert(connection, "worker_executions", row)
    for sequence, (digest, result) in enumerate(receipts, 1):
        receipt = {"execution_id": execution, "sequence": sequence, "payload_digest": digest}
        insert(connection, "worker_receipts", receipt | {"result_json": canonical(result)})


def bind(connection, session, lineage=None, request="request"):
    """Every route and key that leads to a session. `lineage` lists a local conversation's segments, oldest first."""
    lineage = lineage or [session]
    route = {"session_key": f"agent:main:{session}", "entry_json": json.dumps({"session_id": session})}
    insert(connection, "gateway_routing", route | {"updated_at": 1.0})
    policy = {"session_id": lineage[0], "lineage": lineage, "entry": {"session_id": session}, "request_id": request}
    put(connection, f"local_policy.v1:{lineage[0]}", canonical(policy))
    for prefix in ("api.settings.v1.", "api.binding.v1.", "viewer_close.v1:"):
        put(connection, prefix + session, "{}")
    put(connection, f"api.conversation.v1.name-of-{session}", session)
    renamed = {"digest": "d", "result": {"session_id": session, "title": f"title of {session}", "revision": 2}}
    put(connection, f"mutation.v1.rename-{session}", canonical(renamed))


def takes_turns(connection, session):
    """A session beside its retirement marker is listed, but refuses every turn."""
    exists = connection.execute("SELECT 1 FROM sessions WHERE id = ?", [session]).fetchone()
    return bool(exists) and session not in keys(connection, "retired_session.v1.")
