"""Runs workflows. `flow` is what their code calls, `execution` replays it, and `job` does its steps."""
