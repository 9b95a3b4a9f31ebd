"""The Inspector actor, which checks a team's work."""

from .worker_actor import WorkerActor


class Inspector(WorkerActor):
    """Claims tasks from the `inspect` queue, and either gives the run's answer or asks for a replan.

    The rule for replans is in `collaboration/inspector.py`.
    """
