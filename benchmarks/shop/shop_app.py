"""The shop as a Triga app. The entry `team` has three specialists, and the entry `agent` has all their tools.

    export TRIGA_MODEL_URL=http://127.0.0.1:8080/v1
    triga run benchmarks/shop/shop_app.py "How many desk lamps do we have in stock?"

`accepting` is `team` with an Inspector that accepts everything, and `native` is `agent` with the model's own
tool calls. `code` is `agent` in code mode. `tables` and `tables-code` are such a pair, with two large tables.
SHOP_MODEL is the model's name, for a server that has several, and SHOP_WINDOW its context window. A model
with no tool calls of its own needs TRIGA_TOOL_MODE=prompted.
"""

import os
from typing import Any

from accepting_model import AcceptingModel
from shop_tables import TABLE_TOOLS
from shop_tools import INSTRUCTIONS, MAX_TOKENS, SPECIALISTS, TOOLS

from triga import Agent, App, Limits, Model, Team, tool

tools = {function: tool(effect="read")(function) for function in TOOLS}
table_tools = [tool(effect="read")(function) for function in TABLE_TOOLS]
specialists = [
    Agent(name, instructions=instructions, tools=[tools[function] for function in functions])
    for name, (instructions, functions) in SPECIALISTS.items()
]
settings: dict[str, Any] = {
    "name": f"compat:{os.environ.get('SHOP_MODEL', 'default')}",
    "temperature": 0,
    "max_tokens": MAX_TOKENS,
    "context_window": int(os.environ.get("SHOP_WINDOW", 8192)),
    "idle_timeout": 600,  # as the peer's client has; a busy CPU can take minutes to read a prompt
}
app = App(
    Team("team", specialists),
    Team(
        "accepting",
        specialists,
        inspector=Agent("acceptor", model=AcceptingModel(**settings)),
        limits=Limits(replans=0),
    ),
    Agent("agent", instructions=INSTRUCTIONS, tools=list(tools.values())),
    Agent(
        "native",
        instructions=INSTRUCTIONS,
        tools=list(tools.values()),
        model=Model(**settings, tool_mode="native"),
    ),
    Agent("code", instructions=INSTRUCTIONS, tools=list(tools.values()), code=True),
    Agent("tables", instructions=INSTRUCTIONS, tools=table_tools),
    Agent("tables-code", instructions=INSTRUCTIONS, tools=table_tools, code=True),
    model=Model(**settings),
)
