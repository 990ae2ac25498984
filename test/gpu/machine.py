"""Namespaces in which real Docker and containerd run, with gpuslice installed into them.

Fakes take the place of NVIDIA's container toolkit. With GPUSLICE_TEST_TOOLKIT=1, Docker uses the
one on the PATH instead.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

from harness import ENVIRONMENT, GPUSLICE, PYTHON, TIMEOUT_S, Program, make_rootfs, until

# containerd makes /opt/containerd. An overlay on /opt would hide a Python that is mounted below it.
PRIVATE_HOST = """
mkdir "$0/upper" "$0/work" "$0/bin" "$0/opt"
for entry in /opt/*/; do
  [ -d "$entry" ] && [ "$entry" != /opt/containerd/ ] || continue
  mkdir "$0$entry"; mount --rbind "$entry" "$0$entry"
done
mount --rbind "$0/opt" /opt
mount -t overlay -o "lowerdir=/etc,upperdir=$0/upper,workdir=$0/work" overlay /etc
mount -t tmpfs tmpfs /run; mount -t tmpfs tmpfs /var/lib; mount -t tmpfs tmpfs /var/log
echo {}; exec sleep infinity
"""


class Machine:
    """Private /etc, /opt, /run and /var/lib, and no network."""

    def __init__(self, directory):
        self.directory = directory
        self.has_docker = False
        holder = Program(["unshare", "--mount", "--net", "sh", "-ec", PRIVATE_HOST, directory])
        holder.read()
        self.daemons = [holder.process]
        path = f"PATH={directory}/bin:{ENVIRONMENT['PATH']}"
        # Whatever the caller's settings, the clients speak to this machine's daemons only.
        unset = ["--unset=DOCKER_CONTEXT", "--unset=CONTAINERD_ADDRESS"]
        env = ["env", *unset, "DOCKER_HOST=unix:///run/docker.sock", path]
        self.enter = ["nsenter", "--mount", "--net", f"--target={holder.process.pid}", *env]
        make_rootfs(directory / "rootfs")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            if self.has_docker:
                self.run("sh", "-c", "docker ps -aq | xargs -r docker rm --force", check=False)
        finally:
            for daemon in reversed(self.daemons):
                daemon.terminate()
                daemon.wait(30)

    def run(self, *command, check=True):
        result = subprocess.run(
            [*self.enter, *command], capture_output=True, text=True, timeout=TIMEOUT_S, check=False
        )
        assert result.returncode == 0 or not check, result.stderr
        return result

    def gpuslice(self, *words):
        return self.run(GPUSLICE, *words).stdout

    def slices(self):
        return json.loads(self.gpuslice("ps", "--json"))

    def write_json(self, path, value):
        self.run("sh", "-c", 'mkdir -p "${0%/*}"; printf %s "$1" >"$0"', path, json.dumps(value))

    def install_fake(self, name, role):
        script = self.directory / "bin" / name
        source = Path(__file__).parent
        script.write_text(
            f"#!/bin/sh\nexport PYTHONPATH={source} PATH={ENVIRONMENT['PATH']}\n"
            f'exec {PYTHON} {source}/fake_toolkit.py {role} "$@"\n'
        )
        script.chmod(0o755)
        return str(script)

    def start_daemon(self, command, probe):
        log = self.log_of(command[0])
        with log.open("w") as output:
            daemon = subprocess.Popen([*self.enter, *command], stdout=output, stderr=output)
        self.daemons.append(daemon)

        def answers():
            assert daemon.poll() is None, f"{command[0]} ended: {log.read_text()[-2000:]}"
            return self.run(*probe, check=False).returncode == 0

        until(command[0], answers)

    def log_of(self, program):
        return self.directory / f"{Path(program).name}.log"

    def install(self, engine, *flags):
        self.gpuslice("install", engine, "--prefix", self.directory / "prefix", *flags)

    def fake_toolkit(self):
        self.install_fake("nvidia-container-runtime-hook", "hook")
        return self.install_fake("toolkit-runtime", "runtime")

    def installed_toolkit(self):
        """`install` changes its configuration in the private /etc only."""
        runtime = shutil.which("nvidia-container-runtime")
        assert runtime, "GPUSLICE_TEST_TOOLKIT is set, but the PATH has no nvidia-container-runtime"
        print(self.run(runtime, "--version", check=False).stdout)
        return self.install_fake("toolkit-runtime", "image")

    def start_docker(self, image):
        """With the toolkit as the default runtime before `install`, and one image of that name."""
        is_real = os.environ.get("GPUSLICE_TEST_TOOLKIT") == "1"
        runtimes = {
            "toolkit": {"path": self.installed_toolkit() if is_real else self.fake_toolkit()}
        }
        settings = {"default-runtime": "toolkit", "runtimes": runtimes, "storage-driver": "vfs"}
        self.write_json("/etc/docker/daemon.json", settings)
        self.install("docker")
        no_network = ["--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"]
        self.start_daemon(["dockerd", *no_network], ["docker", "info"])
        self.has_docker = True
        changes = " ".join(f"--change 'ENV {key}={value}'" for key, value in ENVIRONMENT.items())
        self.run(
            "sh", "-c", f"tar -C {self.directory}/rootfs -c . | docker import {changes} - {image}"
        )
