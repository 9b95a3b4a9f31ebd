"""The tool pool actor, which runs the tools of one `Pool`."""

from .worker_actor import WorkerActor


class ToolPool(WorkerActor):
    """Claims calls from the queue `pool:NAME`, runs them, and stores their results.

    `runtime/workers/pool_worker.py` does the work. The pool's concurrency limit holds across all of its
    actors, so Redis enforces it, in `runtime/store/redis/lua/work/start_calls.lua`.
    """
