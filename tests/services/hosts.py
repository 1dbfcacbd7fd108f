"""Hosts on this machine: Linux namespaces on a network of their own, with no route out."""

import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from tests.commands import CHECKOUT, SCRIPTS, wait_until

ADDRESSES = {"services": "10.77.0.1", "head": "10.77.0.2", "second": "10.77.0.3"}
NAMESPACES = ["--net", "--mount", "--uts", "--ipc", "--pid"]


class Host:
    """Every host has its own files at `self.disk`, which the tests see at `self.files`.

    Its first process ends when its input closes, and the kernel then ends all the others, even if pytest was killed.
    """

    def __init__(self, name, folder, variables):
        self.name, self.address = name, ADDRESSES[name]
        self.disk, self.files = folder / "disk", folder / name
        for part in ("tmp", "home"):
            (self.files / part).mkdir(parents=True)
        self.disk.mkdir(exist_ok=True)
        (self.files / "home/ray_bootstrap_config.yaml").write_text("{}\n")
        (self.files / "hosts").write_text(
            "127.0.0.1 localhost\n" + "".join(f"{address} {host}\n" for host, address in ADDRESSES.items())
        )
        self.variables = variables | {
            "PATH": f"{SCRIPTS}:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": f"{self.disk}/home",
            "TMPDIR": f"{self.disk}/tmp",
        }
        self._started = []
        holder = ["unshare", *NAMESPACES, "--fork", "--mount-proc", "--kill-child", "bash", "-c", "echo; cat; true"]
        self._holder = psutil.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._holder.stdout.readline()
        self.pid = self._holder.children()[0].pid
        self.run("mount", "--bind", self.files, self.disk)
        self.run("mount", "--bind", self.files / "hosts", "/etc/hosts")
        self.run("mount", "-t", "tmpfs", "tmpfs", "/dev/shm")
        self.run("hostname", name)
        self.run("ip", "link", "set", "lo", "up")

    def become_switch(self):
        self.run("ip", "link", "add", "eth0", "type", "bridge")
        self._bring_up()

    def plug_into(self, switch):
        ends = [self.name, "netns", switch.pid, "type", "veth", "peer", "name", "eth0", "netns", self.pid]
        subprocess.run(["ip", "link", "add", *map(str, ends)], check=True)
        switch.run("ip", "link", "set", self.name, "master", "eth0", "up")
        self._bring_up()

    def run(self, *command, status=0, seconds=200, **variables):
        done = subprocess.run(self._inside(command), **self._how(variables), capture_output=True, timeout=seconds)
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done

    def start(self, log, *command, **variables):
        """In the background, with its output in `self.log(log)`."""
        with (self.files / f"{log}.log").open("w") as file:
            process = psutil.Popen(self._inside(command), **self._how(variables), stdout=file, stderr=file)
        self._started.append(process)
        return process

    def log(self, name):
        return (self.files / f"{name}.log").read_text(errors="replace")

    def wait_for_port(self, port, process, log):
        def listens():
            assert process.poll() is None, self.log(log)
            tables = "".join(Path(f"/proc/{self.pid}/net/{table}").read_text() for table in ("tcp", "tcp6"))
            return any(
                row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in map(str.split, tables.splitlines())
            )

        wait_until(listens)

    def processes(self, title):
        """This host's own, whose command line holds that text."""
        found, ours = [], Path(f"/proc/{self.pid}/ns/pid").readlink()
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if Path(f"/proc/{process.pid}/ns/pid").readlink() == ours and title in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def power_off(self):
        self._holder.stdin.close()
        for process in (*self._started, self._holder):
            process.wait(60)
        self._holder.stdout.close()

    def _bring_up(self):
        self.run("ip", "address", "add", f"{self.address}/24", "dev", "eth0")
        self.run("ip", "link", "set", "eth0", "up")

    def _inside(self, command):
        return ["nsenter", "--target", str(self.pid), *NAMESPACES, f"--wd={CHECKOUT}", *map(str, command)]

    def _how(self, variables):
        """A variable that is None is unset."""
        chosen = {name: value for name, value in (self.variables | variables).items() if value is not None}
        return {"env": chosen, "stdin": subprocess.DEVNULL, "text": True}
