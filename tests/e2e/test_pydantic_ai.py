"""A Pydantic AI agent on Ray, from a user's script, whose workers get it pickled."""

import subprocess
import sys

from support.service import clean_environment

SCRIPT = """
import os
from pydantic import BaseModel
from pydantic_ai import Agent, ModelResponse, RunContext, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from triga import App, PydanticAgent

class Place(BaseModel):
    pid: int

def respond(messages, info):
    if len(messages) == 1:
        return ModelResponse([ToolCallPart("where", {})])
    return ModelResponse([ToolCallPart("final_result", {"pid": messages[-1].parts[0].content})])

agent = Agent(FunctionModel(respond), output_type=Place, deps_type=int)

@agent.tool
def where(ctx: RunContext[int]) -> int:
    return os.getpid() * ctx.deps

run = App(PydanticAgent(agent)).run("Where are you?", input={"deps": 1})
print(isinstance(run.output, Place), run.output.pid not in (0, os.getpid()), run.usage.model_calls)
"""


def test_a_scripts_agent_runs_its_tool_on_ray(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py"]
    assert (
        subprocess.check_output(command, cwd=tmp_path, env=clean_environment(), text=True) == "True True 2\n"
    )
