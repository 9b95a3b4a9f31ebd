"""Finds what a client command talks to: a running service, or a data folder on which nothing runs."""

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

_LOCK_TIMEOUT = 30  # seconds; a starting stack or another command may hold the data folder's lock
_PROBE_TIMEOUT = 2


@dataclass(frozen=True)
class Target:
    """A client of one service or data folder."""

    client: Client
    folder: Path | None = None
    has_workers: bool = True
    """False if no stack runs on the folder, so that its runs can be read but make no progress."""
    app: str | None = None

    def command(self, words: str) -> str:
        """Returns the command line `triga WORDS`, with the --url or --data that selects this target."""
        if self.folder is None:
            return f"triga {words} --url {shlex.quote(self.client.url)}"
        is_under_cwd = self.folder.absolute().is_relative_to(Path.cwd())
        folder = os.path.relpath(self.folder) if is_under_cwd else str(self.folder)
        is_default = folder == str(Settings.model_fields["data"].default) and "TRIGA_DATA" not in os.environ
        return f"triga {words}" + ("" if is_default else f" --data {shlex.quote(folder)}")


class Locator:
    """Resolves --url and --data to targets. With neither, it looks in `.triga` and at the default URL."""

    def __init__(self, url: str | None, data: Path | None) -> None:
        self._url = url
        self._settings = read_settings(data=data)
        self._tries_default_url = data is None

    def targets(self, *, stopped: bool = True) -> contextlib.AbstractContextManager[Iterator[Target]]:
        """Opens the targets one at a time, running services first. With `stopped`, idle folders follow."""
        return contextlib.closing(self._targets(stopped))

    def _targets(self, stopped: bool) -> Generator[Target]:
        folders = [] if self._url else list(folders_with_data(self._settings.data))
        running = [folder for folder in folders if url_of_running_stack(folder)]
        if self._url or (not running and self._tries_default_url and _is_triga_at(DEFAULT_URL)):
            with Client(self._url or DEFAULT_URL) as client:
                yield Target(client)
        elif not (running or (stopped and folders)):
            nor = f" or at {DEFAULT_URL}" if self._tries_default_url else ""
            what = "has run on" if stopped else "is running on"
            raise Unavailable(
                f"No Triga {what} {self._settings.data}{nor}. "
                "Start one with `triga serve APP`, or pass --url or --data."
            )
        for folder in sorted(folders if stopped else running, key=lambda folder: folder not in running):
            with self._open(folder) as target:
                yield target

    @contextlib.contextmanager
    def service(self, *, stopped: bool = False) -> Iterator[Target]:
        """Opens the first running service. With `stopped`, an idle data folder will do."""
        with self.targets(stopped=stopped) as targets:
            yield next(targets)

    def installation(self, *, may_create: bool = False) -> contextlib.AbstractContextManager[Target]:
        """Opens the service, or else the data folder itself rather than a `side-*` folder within it."""
        folder = self._settings.data
        has_data = folder in folders_with_data(folder)
        is_elsewhere = self._url or (not has_data and self._tries_default_url and _is_triga_at(DEFAULT_URL))
        if not is_elsewhere and (has_data or may_create):
            return self._open(folder)
        return self.service(stopped=True)

    @contextlib.contextmanager
    def run(self, run_id: str) -> Iterator[tuple[Run, Target]]:
        """Opens the target that holds a run, and yields both."""
        with self.targets() as targets:
            for target in targets:
                try:
                    run = target.client.get(run_id)
                except NotFound:
                    continue
                yield run, target
                return
        raise NotFound(f"There is no run {run_id!r:.80}. `triga runs` lists them.")

    @contextlib.contextmanager
    def _open(self, folder: Path) -> Iterator[Target]:
        """Connects to the stack that runs on a folder, or else starts one without workers."""
        deadline = time.monotonic() + _LOCK_TIMEOUT
        with contextlib.ExitStack() as exits:
            while not (url := url_of_running_stack(folder)):
                # These are imported here, so that a client of a running service loads no Redis or SQL.
                from ..stack.local import start_stack
                from .interrupts import Interrupts

                settings = self._settings
                if folder != settings.data:
                    # The user's own Redis belongs to the main data folder, and would refuse a side folder.
                    settings = settings.model_copy(update={"data": folder, "redis": None})
                try:
                    stack = exits.enter_context(Interrupts().guard(start_stack(None, settings)))
                except Unavailable as error:
                    if error.code != "data_in_use" or time.monotonic() > deadline:
                        raise
                    time.sleep(0.1)
                else:
                    yield Target(stack.client(), folder, has_workers=False)
                    return
            yield Target(exits.enter_context(Client(url, token=_token_for(folder))), folder)


def _token_for(folder: Path) -> str:
    """Returns TRIGA_TOKEN, or else the owner's token: whoever can read the data folder has every right."""
    token = os.environ.get("TRIGA_TOKEN", "").strip()
    return token or owner_token(folder_secret(blobs_at(folder), "owner"), LOCAL)


def _is_triga_at(url: str) -> bool:
    """Returns whether Triga answers at a URL. The default port is common, so another server may be there."""
    with Client(url, token="probe") as client:  # the real token must not reach an unknown server
        try:
            start_thread(client.runs, limit=1).result(_PROBE_TIMEOUT)
        except Forbidden as error:
            return "TRIGA_TOKEN" in error.message
        except (TrigaError, TimeoutError, KeyError, TypeError, ValueError):
            return False
    return True
