"""The Grafana dashboard, against the metrics that a running app serves."""

import json
import re

import httpx
import promql_parser
from support.paths import ROOT

from triga import Agent, App
from triga.testing import ScriptedModel, TestApp

DEPLOY = ROOT / "deploy"


def test_the_dashboard_is_grafanas_and_asks_only_for_metrics_that_exist():
    from grafana_foundation_sdk.models.dashboard import Dashboard

    written = json.loads((DEPLOY / "grafana.json").read_text())
    assert len(Dashboard.from_json(written).panels) == 12
    with TestApp(App(Agent("a"), model=ScriptedModel())) as client:
        served = set(re.findall(r"# TYPE (\w+)", httpx.get(f"{client.url}/metrics", trust_env=False).text))
    for query in (target["expr"] for panel in written["panels"] for target in panel["targets"]):
        promql_parser.parse(query)
        assert set(re.findall(r"triga_\w+", query)) <= served
