"""A LangChain agent whose requests stay within a budget. It needs `secateur[langchain]`, and your model's package.

python examples/langchain_agent.py openai:MODEL
"""

import sys
import tempfile

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langgraph.checkpoint.memory import InMemorySaver

from secateur.langchain import SecateurMiddleware


def build(part: int) -> str:
    """Builds one part and returns the log."""
    return f"compiling unit{part}\n" * 800


def main(model: str | BaseChatModel) -> None:
    with tempfile.TemporaryDirectory() as folder:
        secateur = SecateurMiddleware(f"{folder}/state.db", budget=12_000)
        agent = create_agent(model, [build], middleware=[secateur], checkpointer=InMemorySaver())
        for prompt in ["Build parts 0 to 7, one at a time.", "What was the first line of the log of part 2?"]:
            state = agent.invoke(
                {"messages": [{"role": "user", "content": prompt}]}, {"configurable": {"thread_id": "builds"}}
            )
            print(state["messages"][-1].text)


if __name__ == "__main__":
    main(sys.argv[1])
