"""The files for deploying, each against its own schema or tool. Nothing here starts what they describe."""

import json
import re
import subprocess
import sys
from pathlib import Path

import httpx
import kubernetes_validate
import promql_parser
import yaml
from support.paths import ROOT

from triga import Agent, App
from triga.runtime.settings import Settings
from triga.testing import ScriptedModel, TestApp

BIN = Path(sys.executable).parent
DEPLOY = ROOT / "deploy"


def succeeds(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_cluster_yaml_fits_rays_schema():
    from ray.autoscaler._private.util import prepare_config, validate_config

    validate_config(prepare_config(configuration := yaml.safe_load((ROOT / "cluster.yaml").read_text())))
    for name in ("setup_commands", "head_setup_commands", "head_start_ray_commands"):
        for command in configuration[name]:
            succeeds("bash", "-n", "-c", command)


def test_the_rayservices_pods_and_serve_config_fit_their_schemas():
    from ray.serve.schema import ServeDeploySchema

    spec = yaml.safe_load((DEPLOY / "rayservice.yaml").read_text())["spec"]
    assert (
        ServeDeploySchema(**yaml.safe_load(spec["serveConfigV2"])).applications[0].import_path
        == "triga.serve_app:app"
    )
    for group in (spec["rayClusterConfig"]["headGroupSpec"], *spec["rayClusterConfig"]["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}} | group["template"]
        kubernetes_validate.validate(pod, "1.33", strict=True)


def test_the_compose_file_and_the_dockerfile():
    succeeds(BIN / "check-jsonschema", "--builtin-schema=vendor.compose-spec", DEPLOY / "compose.yaml")
    succeeds(BIN / "hadolint", DEPLOY / "Dockerfile")


def test_every_setting_that_they_name_exists():
    texts = [path.read_text() for path in (ROOT / "cluster.yaml", *DEPLOY.iterdir())]
    assert {
        name.lower() for name in re.findall(r"TRIGA_(\w+)", "".join(texts))
    } <= Settings.model_fields.keys()


def test_the_dashboard_is_grafanas_and_asks_only_for_metrics_that_exist():
    from grafana_foundation_sdk.models.dashboard import Dashboard

    written = json.loads((DEPLOY / "grafana.json").read_text())
    assert len(Dashboard.from_json(written).panels) == 12
    with TestApp(App(Agent("a"), model=ScriptedModel())) as client:
        served = set(re.findall(r"# TYPE (\w+)", httpx.get(f"{client.url}/metrics", trust_env=False).text))
    for query in (target["expr"] for panel in written["panels"] for target in panel["targets"]):
        promql_parser.parse(query)
        assert set(re.findall(r"triga_\w+", query)) <= served
