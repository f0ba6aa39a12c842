"""One way to talk to an agent of each framework through its adapter, and checks of what its model was sent."""

import asyncio
import json
import re

from agents import RunConfig
from langgraph.checkpoint.memory import InMemorySaver
from prompt_quality import text_of, tokens
from pydantic_ai.messages import ModelMessagesTypeAdapter
from scripted_agents import (
    Script,
    answer,
    chat_of_items,
    langchain_agent,
    openai_agent,
    openai_turn,
    plain,
    pydantic_agent,
    pydantic_turn,
    result,
)

from secateur import Policy
from secateur.agents import SecateurSession, recall_tool, search_tool
from secateur.langchain import SecateurMiddleware
from secateur.pydantic_ai import SecateurCapability

EAGER = Policy(prune_tokens=3000, min_result_chars=1500, min_reclaim_tokens=500, protect_first_n=1, protect_last_n=4)
HANDLE = re.compile(r"recall:[0-9a-f]{16}")


def log_of(part):
    return f'part{part} "größe" built\n' * 150


def turn(name, steps=3):
    """A user's message, rounds of two parallel calls, and an answer."""
    messages = [{"role": "user", "content": f"Do task{name}."}]
    for step in range(steps):
        ids = [f"{name}_{step}_{side}" for side in "ab"]
        messages.append(answer(f"Step {step}." * (step % 2), [(id, "build", {"part": id}) for id in ids]))
        messages += [result(id, log_of(id)) for id in ids]
    return [*messages, answer(f"Finished task{name}.")]


def size_of(request):
    return sum(tokens(text_of(message)) for message in request)


def check_requests(script, budget):
    """Each is within the budget, and has each call with its result."""
    for request in script.requests:
        assert size_of(request) <= budget
        waiting = []
        for message in request:
            assert message.get("tool_call_id") == (waiting.pop(0) if waiting else None)
            waiting += [call["id"] for call in message.get("tool_calls", ())]
        assert not waiting


def history_in(store, session="chat"):
    return [plain(message) for message in store.full_history(session)]


class Chat:
    """`restart` drops all but what the framework itself would have saved."""

    def __init__(self, script, address, **settings):
        self.script, self.address, self.settings = script, address, settings
        self.restart()

    def history(self, id="chat"):
        return history_in(self.store, id)


class LangChainChat(Chat):
    saver = None

    def restart(self):
        self.saver = self.saver or InMemorySaver()
        middleware = SecateurMiddleware(self.address, **self.settings)
        self.agent, self.store = langchain_agent(self.script, [middleware], checkpointer=self.saver), middleware.store

    def say(self, prompts, streamed=False, id="chat"):
        given = {"messages": [("user", prompt) for prompt in prompts]}, {"configurable": {"thread_id": id}}

        async def stream():
            assert [chunk async for chunk in self.agent.astream(*given, stream_mode="messages", durability="exit")]

        asyncio.run(stream()) if streamed else self.agent.invoke(*given, durability="exit")


class PydanticChat(Chat):
    saved = None

    def restart(self):
        self.saved = self.saved or {}
        capability = SecateurCapability(self.address, **self.settings)
        self.agent, self.store = pydantic_agent(self.script, [capability]), capability.store

    def say(self, prompts, streamed=False, id="chat"):
        history = ModelMessagesTypeAdapter.validate_json(self.saved.get(id, "[]"))
        history = asyncio.run(pydantic_turn(self.agent, history, prompts, streamed, conversation_id=id))
        self.saved[id] = ModelMessagesTypeAdapter.dump_json(history)


class OpenAIChat(Chat):
    def restart(self):
        self.agent = openai_agent(self.script, [recall_tool(), search_tool()])
        self.sessions = {"chat": SecateurSession("chat", self.address, **self.settings)}
        self.store = self.sessions["chat"].store

    def say(self, prompts, streamed=False, id="chat"):
        session = self.sessions.setdefault(id, SecateurSession(id, self.address, **self.settings))
        config = RunConfig(call_model_input_filter=session.input_filter)
        asyncio.run(openai_turn(self.agent, prompts, streamed, session=session, run_config=config))

    def history(self, id="chat"):
        return chat_of_items(asyncio.run(SecateurSession(id, self.address).get_full_history()))


CHATS = [LangChainChat, PydanticChat, OpenAIChat]


def example_script():
    """A model for the examples, which builds eight parts and then looks up the log of one."""

    def recall(request):
        return answer("", [("r", "recall", {"handle": json.loads(request[-1]["content"])["hits"][0]["handle"]})])

    def quote(request):
        return answer(json.loads(request[-1]["content"])["content"].splitlines()[0])

    builds = [answer("", [(f"c{part}", "build", {"part": part})]) for part in range(8)]
    search = answer("", [("s", "search_history", {"query": "compiling unit2"})])
    return Script(iter([*builds, answer("built"), search, recall, quote]), {}, [])
