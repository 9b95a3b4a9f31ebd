"""An app with one tool, in a pool whose options a test chooses."""

from triga import Agent, App, Pool, tool
from triga.testing import ScriptedModel, call


@tool(effect="read", pool="special")
def ping() -> str:
    return "pong"


def pinging(**pool):
    model = ScriptedModel(call("ping"), lambda prompt: prompt.results[0])
    return App(Agent("pinger", tools=[ping]), model=model, pools=[Pool("special", **pool)])
