"""The benchmark's whole path, on cases written here in BFCL's format."""

import json
import subprocess
import sys
import zipfile

from support.paths import BENCHMARKS

LONG = "geometry.shapes." + "very_" * 20 + "long"
PARAMETERS = {
    "type": "dict",
    "properties": {
        "side": {"type": "integer"},
        "unit": {"type": "string", "enum": ["cm", "m"]},
        "at": {"type": "dict", "properties": {"x": {"type": "float"}}},
    },
    "required": ["side"],
}
EXPECTED = [
    {"math.area": {"side": [1, 2], "unit": ["cm", ""], "at": [{"x": [3]}]}},
    {"math_area": {"side": [3]}},
    {LONG: {"side": [4]}},
    {"math.area": {"side": [5], "unit": ["m", "CM"]}},
    {"math.area": {"side": [6], "unit": ["inch"]}},
]


def test_dotted_and_long_names_reach_their_own_tools_and_every_other_outcome_is_listed(tmp_path):
    functions = [
        {"name": name, "description": "An area.", "parameters": PARAMETERS}
        for name in ("math.area", "math_area", LONG)
    ]
    with zipfile.ZipFile(tmp_path / "cases.whl", "w") as wheel:
        wheel.writestr("bfcl_eval/data/BFCL_v4_parallel.json", json.dumps({"id": "p", "function": functions}))
        answers = json.dumps({"id": "p", "ground_truth": EXPECTED})
        wheel.writestr("bfcl_eval/data/possible_answer/BFCL_v4_parallel.json", answers)
    script = BENCHMARKS / "bfcl.py"
    command = [sys.executable, script, "cases.whl", "--sets", "parallel"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert done.stdout.splitlines() == [
        "parallel: 3 of 5 unchanged (4 dotted names; 10 forms sent)",
        '  p, call 4, math.area: changed: unit "CM" became "cm"',
        "  p, call 5, math.area: refused: unit: Input should be 'cm' or 'm' (got 'inch')",
    ], done.stderr
