"""The model host actor, which serves a `local:` model."""

from .worker_actor import WorkerActor


class ModelHost(WorkerActor):
    """Loads one local model, and answers the other actors of its node on a Unix socket.

    `runtime/models/local/host.py` does the work.
    """
