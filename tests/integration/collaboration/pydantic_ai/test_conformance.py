"""Pydantic AI's own suite for durable engines, on a real Redis. Every cell of it is `supported`."""

from support.pydantic_engine import TrigaSuite


class TestTriga(TrigaSuite):
    """The suite's core cases and scenarios."""
