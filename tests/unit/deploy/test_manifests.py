"""The files for deploying, each against its own schema or tool. Nothing here starts what they describe."""

import re
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import yaml
from support.paths import ROOT

from triga.runtime.settings import Settings

BIN = Path(sys.executable).parent
DEPLOY = ROOT / "deploy"


def succeeds(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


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


def test_cluster_yaml_fits_rays_schema():
    from ray.autoscaler._private.util import prepare_config, validate_config

    validate_config(prepare_config(configuration := yaml.safe_load((ROOT / "cluster.yaml").read_text())))
    for name in ("setup_commands", "head_setup_commands", "head_start_ray_commands"):
        for command in configuration[name]:
            succeeds("bash", "-n", "-c", command)
