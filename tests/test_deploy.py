"""What can be checked of deploy/ without a container or a cluster."""

import re
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
import typer
import yaml

from incdt_pipelines.cli.app import app_of
from incdt_pipelines.jobs.beam_flags import parse_flags

ROOT = Path(__file__).parents[1]
KUBERNETES = ROOT / "deploy" / "kubernetes"


def manifests(name):
    return list(yaml.safe_load_all((KUBERNETES / f"{name}.yaml").read_text()))


def test_the_images_have_the_versions_that_the_tests_run():
    text = "".join(path.read_text() for path in [*KUBERNETES.iterdir(), ROOT / "deploy" / "Dockerfile"])
    installer = (ROOT / "scripts" / "install_services.sh").read_text()
    beams = {*re.findall(r"apache/beam_\S+:(\S+)", text), *re.findall(r"BEAM_VERSION=(\S+)", installer)}
    assert beams == {metadata.version("apache-beam")}
    assert set(re.findall(r"image: flink:([\d.]+)", text)) == set(re.findall(r"FLINK_VERSION=(\S+)", installer))


@pytest.mark.parametrize("name", ["train", "stream"])
def test_a_launchers_arguments_are_taken_and_name_the_clusters_services(name):
    (container,) = manifests(name)[0]["spec"]["template"]["spec"]["containers"]
    (command, *own), flags = container["args"][: (cut := container["args"].index("--"))], container["args"][cut + 1 :]
    typer.main.get_command(app_of()).commands[command].make_context(command, own)
    values, services = parse_flags(flags), [manifests(each)[1] for each in ("job-manager", "job-server")]
    served = {f"{each['metadata']['name']}:{port['port']}" for each in services for port in each["spec"]["ports"]}
    assert {values.job_endpoint, values.artifact_endpoint, values.flink_master} <= served
    assert values.parallelism == manifests("task-managers")[0]["spec"]["replicas"]


def test_the_image_has_the_extra_of_every_source_and_each_is_pinned():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    installed = re.search(r"/incdt\[(.*?)\]", (ROOT / "deploy" / "Dockerfile").read_text())[1].split(",")
    assert set(installed) == extras.keys() - {"lint", "test", "mlflow", "onnx", "sklearn"}
    pinned = re.findall(r"^[\w-]+", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    assert {re.match(r"[\w-]+", package)[0] for extra in installed for package in extras[extra]} <= set(pinned)


def test_the_guide_makes_the_secret_before_the_pods_that_read_it():
    guide = (ROOT / "docs" / "guides" / "clusters.md").read_text()
    steps = [guide.index(step) for step in ("kubernetes/namespace.yaml", "create secret", "apply --kustomize")]
    assert steps == sorted(steps)
    # Applied alone, the file would otherwise close the user's default namespace.
    assert manifests("namespace")[1]["metadata"]["namespace"] == "incdt"
