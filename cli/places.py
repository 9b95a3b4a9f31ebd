"""Where runs are to be found: at a service, or in data on which nothing is running."""

import contextlib
import os
import shlex
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..client.connection import DEFAULT_URL
from ..client.sync_client import Client, Run
from ..errors import Forbidden, NotFound, TrigaError, Unavailable
from ..runtime.settings import Settings, read_settings
from ..runtime.store.folder_secrets import folder_secret, owner_token
from ..stack.data_folder import folders_with_data, url_of_running_stack
from ..tools.blobs import blobs_at
from ..tools.identity import LOCAL
from ..utils.threads import start_thread

_LOCK_PATIENCE = 30  # seconds, for a stack that is starting or another command that is reading
_PROBE_PATIENCE = 2


@dataclass(frozen=True)
class Place:
    client: Client
    folder: Path | None = None
    is_working: bool = True
    """Whether workers are there to move its runs on."""
    app: str | None = None

    def command(self, words: str) -> str:
        """A command line that finds this place again."""
        if self.folder is None:
            return f"triga {words} --url {shlex.quote(self.client.url)}"
        is_near = self.folder.absolute().is_relative_to(Path.cwd())
        folder = os.path.relpath(self.folder) if is_near else str(self.folder)
        is_default = folder == str(Settings.model_fields["data"].default) and "TRIGA_DATA" not in os.environ
        return f"triga {words}" + ("" if is_default else f" --data {shlex.quote(folder)}")

    def serve_command(self) -> str:
        return self.command(f"serve {shlex.quote(self.app or 'APP')}")


class Search:
    def __init__(self, url: str | None, data: Path | None) -> None:
        """Either one confines the search. With neither, it takes in `.triga` and the default URL."""
        self._url = url
        self._settings = read_settings(data=data)
        self._may_guess = data is None

    def places(self, *, stopped: bool = True) -> contextlib.AbstractContextManager[Iterator[Place]]:
        """Services first. Each is open until the next is asked for, or the block ends."""
        return contextlib.closing(self._places(stopped))

    def _places(self, stopped: bool) -> Generator[Place]:
        folders = [] if self._url else list(folders_with_data(self._settings.data))
        running = {folder: url for folder in folders if (url := url_of_running_stack(folder))}
        if self._url or (not running and self._may_guess and _answers(DEFAULT_URL)):
            with Client(self._url or DEFAULT_URL) as client:
                yield Place(client)
        elif not (running or (stopped and folders)):
            nor = f" or at {DEFAULT_URL}" if self._may_guess else ""
            what = "has run on" if stopped else "is running on"
            raise Unavailable(
                f"No Triga {what} {self._settings.data}{nor}. "
                "Start one with `triga serve APP`, or pass --url or --data."
            )
        for folder in sorted(folders if stopped else running, key=lambda folder: folder not in running):
            with self._open(folder) as place:
                yield place

    @contextlib.contextmanager
    def service(self) -> Iterator[Place]:
        with self.places(stopped=False) as places:
            yield next(places)

    @contextlib.contextmanager
    def installation(self, *, may_create: bool = False) -> Iterator[Place]:
        """The service, or else the data folder itself, and never one of its side folders."""
        folder = self._settings.data
        has_data = folder in folders_with_data(folder)
        is_elsewhere = self._url or (not has_data and self._may_guess and _answers(DEFAULT_URL))
        with self._open(folder) if not is_elsewhere and (has_data or may_create) else self._first() as place:
            yield place

    @contextlib.contextmanager
    def _first(self) -> Iterator[Place]:
        with self.places() as places:
            yield next(places)

    @contextlib.contextmanager
    def run(self, run_id: str) -> Iterator[tuple[Run, Place]]:
        with self.places() as places:
            for place in places:
                try:
                    run = place.client.get(run_id)
                except NotFound:
                    continue
                yield run, place
                return
        raise NotFound(f"There is no run {run_id!r:.80}. `triga runs` lists them.")

    @contextlib.contextmanager
    def _open(self, folder: Path) -> Iterator[Place]:
        give_up = time.monotonic() + _LOCK_PATIENCE
        with contextlib.ExitStack() as exits:
            while not (url := url_of_running_stack(folder)):
                # Imported here, so that the client of a service pays for no store.
                from ..stack.local import start_stack
                from .interrupts import Interrupts

                # The user's own Redis goes with the data folder itself, and would refuse a side folder.
                is_side = folder != self._settings.data
                settings = self._settings.model_copy(
                    update={"data": folder, "redis": None} if is_side else {}
                )
                try:
                    stack = exits.enter_context(Interrupts().guard(start_stack(None, settings)))
                except Unavailable as error:
                    if error.code != "data_in_use" or time.monotonic() > give_up:
                        raise
                    time.sleep(0.1)
                else:
                    yield Place(stack.client(), folder, is_working=False)
                    return
            yield Place(exits.enter_context(Client(url, token=_token_for(folder))), folder)


def _token_for(folder: Path) -> str:
    """Whoever can read the data folder has every right, unless they choose to act by a key."""
    return os.environ.get("TRIGA_TOKEN", "").strip() or owner_token(
        folder_secret(blobs_at(folder), "owner"), LOCAL
    )


def _answers(url: str) -> bool:
    """Whether Triga is there. The port is a common one, so anything else may be."""
    with Client(url, token="probe") as client:  # the real one is not for whatever else may listen
        try:
            start_thread(client.runs, limit=1).result(_PROBE_PATIENCE)
        except Forbidden as error:
            return "TRIGA_TOKEN" in error.message
        except (TrigaError, TimeoutError, KeyError, TypeError, ValueError):
            return False
    return True
