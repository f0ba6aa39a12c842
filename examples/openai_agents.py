"""An OpenAI Agents conversation that prunes itself. It needs `secateur[agents]` and OPENAI_API_KEY."""

import asyncio
import tempfile

from agents import Agent, Model, RunConfig, Runner, function_tool

from secateur import Policy
from secateur.agents import SecateurSession


@function_tool
def build(part: int) -> str:
    """Builds one part and returns the log."""
    return f"compiling unit{part}\n" * 800


async def main(model: Model | None = None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        session = SecateurSession("builds", f"{folder}/state.db", prune=Policy(prune_tokens=12_000, protect_last_n=4))
        agent = Agent(name="builder", model=model, tools=[build, session.recall_tool()])
        config = RunConfig(call_model_input_filter=session.input_filter)
        for prompt in ["Build parts 0 to 7, one at a time.", "What was the last line of the log of part 2?"]:
            result = await Runner.run(agent, prompt, session=session, run_config=config, max_turns=20)
            print(result.final_output)
        session.close()


if __name__ == "__main__":
    asyncio.run(main())
