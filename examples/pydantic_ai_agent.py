"""A Pydantic AI agent whose requests stay within a budget. It needs `secateur[pydantic-ai]`, and your model's package.

python examples/pydantic_ai_agent.py openai:MODEL
"""

import asyncio
import sys
import tempfile

from pydantic_ai import Agent, ModelMessage
from pydantic_ai.models import Model

from secateur.pydantic_ai import SecateurCapability


def build(part: int) -> str:
    """Builds one part and returns the log."""
    return f"compiling unit{part}\n" * 800


async def main(model: str | Model) -> None:
    with tempfile.TemporaryDirectory() as folder:
        agent = Agent(model, tools=[build], capabilities=[SecateurCapability(f"{folder}/state.db", budget=12_000)])
        history: list[ModelMessage] = []
        for prompt in ["Build parts 0 to 7, one at a time.", "What was the first line of the log of part 2?"]:
            result = await agent.run(prompt, message_history=history, conversation_id="builds")
            history = result.all_messages()
            print(result.output)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
