"""An agent with one of everything that a caller can own."""

from support.goal_scripts import Bank

from triga import (
    Agent,
    Approval,
    Context,
    File,
    Memory,
    tool,
)


@tool(effect="read")
def whoami(ctx: Context) -> list:
    return [ctx.user, ctx.tenant, ctx.scopes]


@tool(effect="read")
def read_file(file: File) -> str:
    return file.read_bytes().decode()


def full_agent():
    memory = Memory(embedder=lambda texts: [[1, len(text)] for text in texts])
    return Agent("a", tools=[whoami, read_file, memory, Bank().pay(approval=Approval())])
