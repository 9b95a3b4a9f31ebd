"""Runs a folder of cases as pytest tests."""

import functools
import warnings
from collections.abc import Callable
from pathlib import Path

from ..app import App
from .cases.files import case_paths
from .replaying import Result, StrPath, replay


def golden_tests(app: App, cases: StrPath) -> Callable[[Path], None]:
    """Returns a pytest test with one parameter per case. Assign it to a name that starts with `test_`.

    The first case to run replays them all.
    """
    import pytest

    root = Path(cases).absolute()
    paths = case_paths(root)

    @functools.cache
    def results() -> dict[Path, Result]:
        return {result.path: result for result in replay(app, root)}

    names = [path.relative_to(root.parent if root.is_file() else root).with_suffix("") for path in paths]

    @pytest.mark.parametrize("case", paths, ids=[name.as_posix() for name in names])
    def test_case(case: Path) -> None:
        result = results()[case]
        for change in result.prompt_changes:
            warnings.warn(f"A prompt has changed, which a replay cannot judge. {change}", stacklevel=1)
        if not result.passed:
            pytest.fail(f"{case}: {result.difference}", pytrace=False)

    return test_case
