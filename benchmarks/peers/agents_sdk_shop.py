"""Runs one goal of the shop on the OpenAI Agents SDK, and prints its status and answer as JSON.

python agents_sdk_shop.py URL MODEL GOAL
"""

# pyright: reportMissingImports=false

import json
import os
import sys
from pathlib import Path

from agents import (
    Agent,
    AgentsException,
    ModelSettings,
    OpenAIChatCompletionsModel,
    Runner,
    function_tool,
    set_tracing_disabled,
)
from openai import AsyncOpenAI, OpenAIError

sys.path.append(str(Path(__file__).parents[1] / "shop"))

from shop_tools import INSTRUCTIONS, MAX_TOKENS, TOOLS


def main(url: str, model: str, goal: str) -> None:
    set_tracing_disabled(True)
    client = AsyncOpenAI(base_url=url, api_key=os.environ.get("TRIGA_MODEL_KEY") or "unused")
    agent = Agent(
        name="agent",
        instructions=INSTRUCTIONS,
        tools=[function_tool(function) for function in TOOLS],
        model=OpenAIChatCompletionsModel(model, client),
        model_settings=ModelSettings(temperature=0, max_tokens=MAX_TOKENS),
    )
    try:
        print(json.dumps(["succeeded", Runner.run_sync(agent, goal).final_output]))
    except (AgentsException, OpenAIError) as error:
        print(json.dumps(["failed", f"{type(error).__name__}: {error}"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
