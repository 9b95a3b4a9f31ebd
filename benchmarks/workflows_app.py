"""The app of the workflow benchmark. It has no model."""

from triga import App, Flow, tool, workflow


@tool(effect="read")
async def lookup(key: int) -> str:
    """Look up a key."""
    return f"value {key}"


@workflow
async def steps(flow: Flow, count: int) -> list[str]:
    return [await flow.step(lookup, key) for key in range(count)]


@workflow
async def calls(flow: Flow, count: int) -> list[str]:
    return [await flow.call(lookup, key=key) for key in range(count)]


@workflow
async def child(flow: Flow, key: int) -> str:
    return f"value {key}"


@workflow
async def children(flow: Flow, count: int) -> list[str]:
    """Is parked and resumed at each step."""
    return [await flow.run(child, input={"key": key}) for key in range(count)]


app = App(steps, calls, children)
