"""An agent on Anthropic's Messages API whose requests always fit a budget. It needs ANTHROPIC_API_KEY."""

import tempfile
from typing import Any, cast

from anthropic import Anthropic

from secateur import Message, Store, Tools

MODEL, BUDGET = "claude-sonnet-4-5", 12_000
BUILD = {
    "name": "build",
    "description": "Builds one part, and returns the log.",
    "input_schema": {"type": "object", "properties": {"part": {"type": "integer"}}, "required": ["part"]},
}


def build(part: object) -> str:
    return f"compiling unit{part}\n" * 300


def with_breakpoint(message: Message) -> Message:
    content = message["content"]
    *others, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return message | {"content": [*others, last | {"cache_control": {"type": "ephemeral"}}]}


def main(client: Anthropic, store: Store) -> None:
    session = store.create_session()
    past = Tools(store, session, "anthropic")
    store.append(
        session, {"role": "user", "content": "Build parts 0 to 29. Then quote the first line of part 2's log."}
    )
    while True:
        report = store.fit(session, BUDGET)
        # The end is cached for the next request. After a change, the other breakpoint saves the unchanged start.
        messages = store.messages(session)
        marked = (len(messages) - 1, report["cache_breakpoint"])
        request = [with_breakpoint(message) if at in marked else message for at, message in enumerate(messages)]
        tools = [BUILD, *past.definitions]
        reply = client.messages.create(
            model=MODEL, max_tokens=2000, messages=cast(Any, request), tools=cast(Any, tools)
        )
        store.append(session, {"role": "assistant", "content": [block.to_dict() for block in reply.content]})

        calls = [block for block in reply.content if block.type == "tool_use"]
        if not calls:
            print(*(block.text for block in reply.content if block.type == "text"))
            return
        results = []
        for call in calls:
            content = past.call(call.name, call.input) if past.handles(call.name) else build(call.input["part"])
            results.append({"type": "tool_result", "tool_use_id": call.id, "content": content})
        store.append(session, {"role": "user", "content": results})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Store(f"{folder}/state.db") as scratch:
        main(Anthropic(), scratch)
