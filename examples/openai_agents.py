"""An OpenAI Agents conversation whose requests stay within a budget. It needs `secateur[agents]` and OPENAI_API_KEY."""

import asyncio
import tempfile

from agents import Agent, Model, RunConfig, Runner, function_tool

from secateur.agents import SecateurSession, recall_tool, search_tool


@function_tool
def build(part: int) -> str:
    """Builds one part and returns the log."""
    return f"compiling unit{part}\n" * 800


async def main(model: Model | None = None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        session = SecateurSession("builds", f"{folder}/state.db", budget=12_000)
        agent = Agent(name="builder", model=model, tools=[build, recall_tool(), search_tool()])
        config = RunConfig(call_model_input_filter=session.input_filter)
        for prompt in ["Build parts 0 to 7, one at a time.", "What was the first line of the log of part 2?"]:
            result = await Runner.run(agent, prompt, session=session, run_config=config, max_turns=20)
            print(result.final_output)
        session.close()


if __name__ == "__main__":
    asyncio.run(main())
