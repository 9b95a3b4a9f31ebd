"""A team that looks up orders, for the tests of short plans."""

from triga import Agent, Team, tool


@tool(effect="read")
def find_order(number: int) -> str:
    """Find an order.

    This paragraph is for the agent alone.
    """
    return f"order {number}: 3 lamps"


@tool(effect="read")
def find_price(product: str) -> float:
    """Find a price."""
    return 12.5


@tool(effect="read", requires="files")
def read_note() -> str:
    """Read the note."""
    return "Ship on Monday."


def shop(**options):
    clerk, reader = Agent("clerk", tools=[find_order, find_price]), Agent("reader", tools=[read_note])
    return Team("shop", [clerk, reader, Agent("writer", instructions="You write letters.")], **options)
