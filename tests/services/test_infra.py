"""The deployment files, against their own tools and schemas. None of this starts a container."""

import json
import re
import shutil
import subprocess

import pytest
import yaml

from tests.commands import CHECKOUT

pytestmark = pytest.mark.slow
INFRA = CHECKOUT / "infra"
SECRET = re.compile("PASSWORD|SECRET|TOKEN|_KEY$")


@pytest.fixture
def compose(tmp_path):
    if not (program := shutil.which("docker-compose")):
        pytest.skip("needs docker-compose, which .ci/services installs")
    shutil.copytree(INFRA, tmp_path / "infra", ignore=shutil.ignore_patterns(".env"))
    command = [program, "-f", "infra/compose.yaml", "-f", "infra/compose.gpu.yaml", "config", "--format=json"]
    variables = {"ECHO_FILES": str(tmp_path), "HOME": str(tmp_path)}
    return lambda: subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)


def test_compose_starts_only_with_the_users_own_secrets_and_on_loopback(compose, tmp_path):
    assert "run infra/make-secrets" in compose().stderr
    subprocess.run([tmp_path / "infra/make-secrets"], check=True)
    made = (tmp_path / "infra/.env").read_text()
    subprocess.run([tmp_path / "infra/make-secrets"], check=True)
    assert (tmp_path / "infra/.env").read_text() == made
    assert (tmp_path / "infra/.env").stat().st_mode & 0o777 == 0o600

    services = json.loads(compose().stdout)["services"].values()
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}
    secrets = {value for service in services for name, value in service["environment"].items() if SECRET.search(name)}
    assert secrets == set(re.findall("=([0-9a-f]{64})\n", made))
    assert not any(secret in str(service.get("command")) for service in services for secret in secrets)


def test_kubernetes_accepts_the_pods_the_volume_and_the_policy():
    import kubernetes_validate

    cluster, *plain = yaml.safe_load_all((INFRA / "kuberay/cluster.yaml").read_text())
    job = yaml.safe_load((INFRA / "kuberay/job.yaml").read_text())["spec"]
    groups = [cluster["spec"]["headGroupSpec"], *cluster["spec"]["workerGroupSpecs"]]
    for template in [job["submitterPodTemplate"], *(group["template"] for group in groups)]:
        plain.append({"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "pod"}, "template": template})
    for resource in plain:
        kubernetes_validate.validate(resource, kubernetes_validate.latest_version(), strict=True)
    assert cluster["spec"]["authOptions"]["mode"] == "token"
    assert f"ray=={cluster['spec']['rayVersion']}" in (CHECKOUT / "constraints.txt").read_text().split()
    assert job["clusterSelector"] == {"ray.io/cluster": cluster["metadata"]["name"]}
    assert (CHECKOUT / job["entrypoint"].split()[0]).is_file()


def test_ray_accepts_the_runtime_environment():
    from ray.runtime_env import RuntimeEnv

    fields = yaml.safe_load((INFRA / "runtime-env.yaml").read_text())
    environment = RuntimeEnv(**fields)
    assert set(fields) <= RuntimeEnv.known_fields
    assert all((CHECKOUT / folder).is_dir() for folder in (environment["working_dir"], *environment["py_modules"]))
