"""The folders that tests read from."""

from pathlib import Path

TESTS = Path(__file__).parents[1]
ROOT = TESTS.parent
APPS = TESTS / "support" / "apps"
STORED_DATA = TESTS / "stored"
BENCHMARKS = ROOT / "benchmarks"
