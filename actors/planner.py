"""The Planner actor, which turns goals into plans."""

from .worker_actor import WorkerActor


class Planner(WorkerActor):
    """Claims tasks from the `plan` queue, and splits each goal into a graph of tasks.

    `collaboration/planner.py` prompts the model, and `collaboration/plans.py` checks its plan.
    """
