"""A lab's cluster in small: SeaweedFS, MLflow on PostgreSQL, and two Ray nodes of one core that share no disk."""

import json
import os
import secrets
import shutil
import subprocess
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil

from tests.commands import wait_until
from tests.services.hosts import ADDRESSES, NAMESPACES, Host

QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
}
# By default Ray takes 20 s or more to count a node as dead.
QUICK_TO_MISS_A_NODE = {"RAY_health_check_period_ms": "1000", "RAY_health_check_initial_delay_ms": "1000"}
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]  # PostgreSQL refuses to run as root
SERVICES, GCS = ADDRESSES["services"], f"{ADDRESSES['head']}:6379"
FILER = "http://127.0.0.1:8888/buckets/lab"  # SeaweedFS's own way in, on its own host
DASHBOARD = f"http://{ADDRESSES['head']}:8265"


def postgres_folder():
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


def what_is_missing():
    programs = [name for name in ("weed", "unshare", "nsenter", "setpriv", "ip", "curl") if not shutil.which(name)]
    modules = [name for name in ("psycopg2", "flask_wtf") if not find_spec(name)]
    if missing := programs + modules + ([] if postgres_folder() else ["PostgreSQL"]):
        return f"{', '.join(missing)}, which .ci/services and the `server` extra install"
    trial = ["unshare", *NAMESPACES, "--fork", "--mount-proc", "ip", "link", "add", "trial", "type", "bridge"]
    if os.geteuid() or subprocess.run(trial, capture_output=True).returncode:
        return "root, and the right to make Linux namespaces"
    return None


class Lab:
    def __init__(self, folder):
        self.folder, self.hosts = folder, []
        names = ("AWS_SECRET_ACCESS_KEY", "MLFLOW_TRACKING_PASSWORD", "RAY_AUTH_TOKEN", "CINELOOP_ID_KEY")
        self.secrets = {name: secrets.token_hex(16) for name in names}
        self.variables = QUIET | QUICK_TO_MISS_A_NODE | self.secrets
        self.variables |= {
            "OMP_NUM_THREADS": "1",
            "RAY_worker_niceness": "0",
            "PYTHONUNBUFFERED": "1",
            "AWS_ACCESS_KEY_ID": "lab",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": f"http://{SERVICES}:8333",
            "MLFLOW_TRACKING_URI": f"http://{SERVICES}:5000",
            "MLFLOW_TRACKING_USERNAME": "admin",
            "CINELOOP_STORAGE": "s3://lab/runs",
            "CINELOOP_LEDGERS": "s3://lab/ledgers",
        }

    def start_services(self):
        self.services = self._host("services")
        self.services.become_switch()
        self.head, self.second = self._host("head"), self._host("second")
        weed = self._start_s3()
        self._start_postgres()
        self.start_mlflow()
        self.services.wait_for_port(8333, weed, "weed")
        self.services.run("python", "-c", "import boto3; boto3.client('s3').create_bucket(Bucket='lab')")
        self.wait_for_mlflow()

    def start_ray(self):
        """After the services, since a node gives up if its own start is slow."""
        self._start_ray(self.head, "--head", "--port=6379", f"--dashboard-host={self.head.address}")
        self._start_ray(self.second, f"--address={GCS}")

    def stop(self):
        for host in reversed(self.hosts):
            host.power_off()

    def upload(self, folder):
        """Into the bucket, under its own name. While the server is new, the copy may drop files and still exit 0."""

        def copied():
            done = self.services.run(shutil.which("weed"), "filer.copy", folder, f"{FILER}/")
            return "copy file error" not in done.stdout + done.stderr

        wait_until(copied)
        return f"s3://lab/{Path(folder).name}"

    def start_mlflow(self):
        self._mlflow = self.services.start(
            "mlflow",
            *("mlflow", "server", "--app-name=basic-auth", "--workers=1", f"--host={SERVICES}"),
            *("--backend-store-uri=postgresql+psycopg2://lab@127.0.0.1/postgres", f"--allowed-hosts={SERVICES}:*"),
            "--artifacts-destination=s3://lab/mlflow",
            MLFLOW_AUTH_CONFIG_PATH=str(self.services.files / "auth.ini"),
            MLFLOW_AUTH_ADMIN_PASSWORD=self.secrets["MLFLOW_TRACKING_PASSWORD"],
            MLFLOW_FLASK_SERVER_SECRET_KEY=secrets.token_hex(16),
        )

    def wait_for_mlflow(self):
        self.services.wait_for_port(5000, self._mlflow, "mlflow")

    def kill_mlflow(self):
        for process in self._mlflow.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._mlflow.wait(30)

    def mlflow(self, path):
        user = f"admin:{self.secrets['MLFLOW_TRACKING_PASSWORD']}"
        address = f"{self.variables['MLFLOW_TRACKING_URI']}/api/2.0/mlflow/{path}"
        return json.loads(self.services.run("curl", "--silent", "--fail-with-body", "--user", user, address).stdout)

    def train_runs(self):
        """As Ray's dashboard lists them."""
        token = f"Authorization: Bearer {self.secrets['RAY_AUTH_TOKEN']}"
        reply = self.services.run("curl", "--silent", "--fail", "-H", token, f"{DASHBOARD}/api/train/v2/runs/v1")
        return json.loads(reply.stdout)["train_runs"]

    def files(self, folder):
        """Names in a folder of the bucket, from SeaweedFS's own listing."""
        address = f"{FILER}/{folder}/"
        listing = self.services.run("curl", "--silent", "--header", "Accept: application/json", address).stdout
        return sorted(Path(entry["FullPath"]).name for entry in json.loads(listing or "{}").get("Entries") or [])

    def submit(self, name, *words, flags=()):
        """`ray job submit`, from a host that is not in the cluster."""
        command = ["ray", "job", "submit", f"--address={DASHBOARD}", f"--submission-id={name}", *flags]
        return Job(self, name, self.services.start(name, *command, "--", *words, "--json"))

    def cineloop(self, *words, **options):
        """Typed on the head, which saves the few seconds that a submission takes."""
        done = self.head.run("cineloop", *words, **{"RAY_ADDRESS": GCS} | options)
        self.assert_no_secret(done.stdout + done.stderr)
        return done

    def assert_no_secret(self, text):
        assert [name for name, secret in self.secrets.items() if secret in text] == []

    def _host(self, name):
        self.hosts.append(host := Host(name, self.folder, self.variables))
        if name != "services":
            host.plug_into(self.services)
        return host

    def _start_s3(self):
        data = self.services.files / "weed"
        data.mkdir()
        return self.services.start(
            "weed",
            *(shutil.which("weed"), "server", f"-dir={data}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=100", "-volume.minFreeSpace=0"),
            *("-s3", f"-s3.ip.bind={SERVICES}", "-s3.port=8333", "-s3.port.iceberg=0"),
            *(f"-s3.localSocket={data}/s3.sock", f"-filer.localSocket={data}/filer.sock"),
        )

    def _start_postgres(self):
        data, programs = self.services.files / "postgres", postgres_folder()
        data.mkdir()
        os.chown(data, 65534, 65534)
        self.services.run(*NOBODY, programs / "initdb", "--no-sync", "--auth=trust", "-U", "lab", "-E", "UTF8", data)
        server = self.services.start("postgres", *NOBODY, programs / "postgres", "-F", "-D", data, "-k", data)
        self.services.wait_for_port(5432, server, "postgres")
        wait_until(lambda: self.services.run(programs / "pg_isready", "-h", "127.0.0.1", status=None).returncode == 0)
        (self.services.files / "auth.ini").write_text(
            "[mlflow]\ndefault_permission = READ\nadmin_username = admin\nauth_cache_ttl_seconds = 600\n"
            f"database_uri = sqlite:///{self.services.files}/users.db\n"
        )

    def _start_ray(self, host, *role):
        command = ["ray", "start", "--block", "--num-cpus=1", f"--node-ip-address={host.address}", *role]
        process = host.start("ray", *command, "--object-store-memory=300000000")
        wait_until(lambda: "runtime started" in host.log("ray") or process.poll() is not None)
        assert process.poll() is None, host.log("ray")


class Job:
    def __init__(self, lab, name, process):
        self._lab, self._name, self._process = lab, name, process

    @property
    def log(self):
        return self._lab.services.log(self._name)

    def wait_until(self, condition):
        def holds():
            found = condition()
            assert found or self._process.poll() is None, self.log
            time.sleep(0 if found else 0.2)
            return found

        return wait_until(holds)

    def stop(self):
        """The request that `ray job stop` sends, which itself would take seconds to start."""
        token = f"Authorization: Bearer {self._lab.secrets['RAY_AUTH_TOKEN']}"
        self._lab.services.run("curl", "--fail", "-X", "POST", "-H", token, f"{DASHBOARD}/api/jobs/{self._name}/stop")
        self.ended()

    def ended(self, seconds=400):
        status = self._process.wait(seconds)
        self._lab.assert_no_secret(self.log)
        return status

    def result(self):
        assert self.ended() == 0, self.log
        return json.loads(next(line for line in self.log.splitlines() if line.startswith("{")))
