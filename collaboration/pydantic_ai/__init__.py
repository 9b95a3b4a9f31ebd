"""Runs Pydantic AI agents as workflows. Only `agent` can be imported without the `pydantic-ai` extra."""
