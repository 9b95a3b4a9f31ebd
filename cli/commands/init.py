"""`triga init`, which copies `examples/starter`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

from .. import options as o
from ..render.terminal import echo, log

_FILES = ("app.py", "test_app.py")


def init(folder: Annotated[Path, o.argument("[FOLDER]")] = Path()) -> None:
    """Write a small app, and a test of it that needs no API key."""
    from importlib.resources import files

    from ...errors import RequestError

    if taken := [name for name in _FILES if os.path.lexists(folder / name)]:
        raise RequestError(f"{folder / taken[0]} is there already. Give a new folder: triga init my-app")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in _FILES:
            (folder / name).write_bytes(files("triga.examples.starter").joinpath(name).read_bytes())
    except OSError as error:
        raise RequestError(
            f"{folder} cannot be written to ({error.strerror}). Give another folder."
        ) from None
    echo(f"Wrote {' and '.join(str(folder / name) for name in _FILES)}.")
    log("Next:")
    if folder != Path():
        log(f"  cd {shlex.quote(str(folder))}")
    log("  pip install pytest && pytest                    # needs no key")
    log('  triga run app.py "Are we short of anything?"    # needs OPENAI_API_KEY, or another --model')
    log("  triga serve app.py                              # then open http://127.0.0.1:8000/console")
