"""An agent's loop: append, prune, and later find and recall what was pruned."""

import json
import tempfile

from secateur import Policy, Store

with tempfile.TemporaryDirectory() as folder, Store(f"{folder}/state.db") as store:
    session = store.create_session()
    store.append(session, {"role": "user", "content": "Build every part."})
    for part in range(20):
        function = {"name": "terminal", "arguments": json.dumps({"command": f"make part{part}"})}
        call = {"id": f"call_{part}", "type": "function", "function": function}
        store.append(session, {"role": "assistant", "content": None, "tool_calls": [call]})
        store.append(session, {"role": "tool", "tool_call_id": call["id"], "content": f"compiling unit{part}\n" * 800})
        report = store.prune(session, Policy(prune_tokens=12_000))
        if report["edits"]:
            print(f"pruned {report['edits']} results: {report['tokens_before']} -> {report['tokens_after']} tokens")

    # `store.messages(session)` is what goes to the model. What left it can still be found and read.
    print(store.messages(session)[6]["content"])
    [hit] = store.search("unit2")
    assert hit["handle"]
    print(f"recalled {len(store.recall(session, hit['handle']))} characters")
