"""The benchmark's pools and its count, on questions written here in BFCL's format."""

import json
import runpy
import zipfile

from support.paths import BENCHMARKS


def test_each_question_is_asked_once_and_counts_only_if_all_its_tools_are_found(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.syspath_prepend(BENCHMARKS)
    benchmark = runpy.run_path(str(BENCHMARKS / "tool_search.py"))
    with zipfile.ZipFile(tmp_path / "cases.whl", "w") as wheel:
        for number, name in enumerate(benchmark["SETS"]):
            # Two sets give one name to different tools, so they cannot share a pool.
            tools = {"weather": f"Forecast {number == 0}", "stock": "Shares"}
            functions = [{"name": n, "description": d, "parameters": {}} for n, d in tools.items()]
            text = "The forecast" if number < 3 else "Forecasts and shares"
            case = {"question": [[{"role": "user", "content": text}]], "function": functions}
            wheel.writestr(f"bfcl_eval/data/BFCL_v4_{name}.json", json.dumps(case))
            answer = {"ground_truth": [{tool: {}} for tool in tools]}
            wheel.writestr(f"bfcl_eval/data/possible_answer/BFCL_v4_{name}.json", json.dumps(answer))
    benchmark["measure_ranking"](tmp_path / "cases.whl", "all", 1)
    said = capsys.readouterr().out
    assert "2 pools" in said and "| all | 10 | 70.0% | 100.0% | 100.0% |" in said and "MISSED" in said
