"""An agent on OpenAI's Responses API whose requests always fit a budget. It needs OPENAI_API_KEY."""

import json
import tempfile
from typing import Any, cast

from openai import OpenAI

from secateur import Store, Tools

MODEL, BUDGET = "gpt-5", 12_000
BUILD = {
    "type": "function",
    "name": "build",
    "description": "Builds one part, and returns the log.",
    "parameters": {"type": "object", "properties": {"part": {"type": "integer"}}, "required": ["part"]},
    "strict": False,
}


def build(arguments: str) -> str:
    return f"compiling unit{json.loads(arguments)['part']}\n" * 300


def main(client: OpenAI, store: Store) -> None:
    session = store.create_session()
    past = Tools(store, session, "openai-responses")
    store.append(
        session, {"role": "user", "content": "Build parts 0 to 29. Then quote the first line of part 2's log."}
    )
    while True:
        # Without `summarize`, the summary is written with no model.
        store.fit(
            session, BUDGET, summarize=lambda prompt: client.responses.create(model=MODEL, input=prompt).output_text
        )
        reply = client.responses.create(
            model=MODEL,
            input=cast(Any, store.messages(session)),
            tools=cast(Any, [BUILD, *past.definitions]),
            store=False,
            include=["reasoning.encrypted_content"],
        )
        store.append_batch(session, [item.to_dict() for item in reply.output])

        calls = [item for item in reply.output if item.type == "function_call"]
        if not calls:
            print(reply.output_text)
            return
        for call in calls:
            output = past.call(call.name, call.arguments) if past.handles(call.name) else build(call.arguments)
            store.append(session, {"type": "function_call_output", "call_id": call.call_id, "output": output})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Store(f"{folder}/state.db") as scratch:
        main(OpenAI(), scratch)
