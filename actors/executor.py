"""The Executor actor, which works the tasks of a plan."""

from .worker_actor import WorkerActor


class Executor(WorkerActor):
    """Claims tasks from the `execute` queue, and runs the agent loop for many of them at once.

    `collaboration/executor.py` sets each task up, and `runtime/loop/` runs it. The tools that it asks for run
    in a `ToolPool`, so its death neither loses nor repeats a call.
    """
