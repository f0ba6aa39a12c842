"""An agent on OpenAI's Chat Completions whose requests always fit a budget. It needs OPENAI_API_KEY."""

import json
import tempfile
from typing import Any, cast

from openai import OpenAI

from secateur import Store, Tools

MODEL, BUDGET = "gpt-5", 12_000
BUILD = {
    "name": "build",
    "description": "Builds one part, and returns the log.",
    "parameters": {"type": "object", "properties": {"part": {"type": "integer"}}, "required": ["part"]},
}


def build(arguments: str) -> str:
    return f"compiling unit{json.loads(arguments)['part']}\n" * 300


def main(client: OpenAI, store: Store) -> None:
    session = store.create_session()
    past = Tools(store, session, "openai-chat")
    tools = [{"type": "function", "function": BUILD}, *past.definitions]
    store.append(
        session, {"role": "user", "content": "Build parts 0 to 29. Then quote the first line of part 2's log."}
    )
    while True:
        store.fit(session, BUDGET)
        request = cast(Any, store.messages(session))
        reply = client.chat.completions.create(model=MODEL, messages=request, tools=cast(Any, tools)).choices[0].message
        store.append(session, reply.to_dict())

        calls = [call for call in reply.tool_calls or [] if call.type == "function"]
        if not calls:
            print(reply.content)
            return
        for call in calls:
            name, arguments = call.function.name, call.function.arguments
            content = past.call(name, arguments) if past.handles(name) else build(arguments)
            store.append(session, {"role": "tool", "tool_call_id": call.id, "content": content})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Store(f"{folder}/state.db") as scratch:
        main(OpenAI(), scratch)
