"""PyTorch under real Docker and containerd, and under `gpuslice run`.

Each daemon runs in namespaces of its own. Fakes take the place of NVIDIA's toolkit.
"""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import BINDS, DEVICES, ENVIRONMENT, GIB, GPUSLICE, PYTHON, ROOT, make_rootfs, until

TORCH = """
import torch
x = torch.ones(1024, 1024, device="cuda")
try:
    torch.empty(9 << 30, dtype=torch.uint8, device="cuda")
except torch.OutOfMemoryError:
    print(torch.cuda.get_device_properties(0).total_memory, int((x @ x)[0, 0]))
"""
TORCH_SAYS = f"{8 * GIB} 1024"

PRIVATE_HOST = """
mkdir "$0/upper" "$0/work" "$0/bin"
mount -t overlay -o "lowerdir=/etc,upperdir=$0/upper,workdir=$0/work" overlay /etc
mount -t tmpfs tmpfs /run; mount -t tmpfs tmpfs /var/lib; mount -t tmpfs tmpfs /var/log
echo ready; exec sleep infinity
"""


class Machine:
    """Private /etc, /run and /var/lib, and no network."""

    def __init__(self, directory):
        self.directory = directory
        command = ["unshare", "--mount", "--net", "sh", "-ec", PRIVATE_HOST, directory]
        self.daemons = [subprocess.Popen(command, stdout=subprocess.PIPE)]
        self.daemons[0].stdout.readline()
        path = f"PATH={directory}/bin:{ENVIRONMENT['PATH']}"
        self.enter = ["nsenter", "--mount", "--net", f"--target={self.daemons[0].pid}", "env", path]
        make_rootfs(directory / "rootfs")

    def run(self, *command, check=True):
        result = subprocess.run(
            [*self.enter, *command], capture_output=True, text=True, timeout=120, check=False
        )
        assert result.returncode == 0 or not check, result.stderr
        return result

    def install_fake(self, name, role):
        script = self.directory / "bin" / name
        source = Path(__file__).parent
        script.write_text(
            f"#!/bin/sh\nexport PYTHONPATH={source} PATH={ENVIRONMENT['PATH']}\n"
            f'exec {PYTHON} {source}/stand-ins/toolkit.py {role} "$@"\n'
        )
        script.chmod(0o755)
        return str(script)

    def start_daemon(self, command, probe):
        log = self.directory / f"{command[0]}.log"
        with log.open("w") as errors:
            daemon = subprocess.Popen([*self.enter, *command], stderr=errors)
        self.daemons.append(daemon)

        def answers():
            assert daemon.poll() is None, f"{command[0]} ended: {log.read_text()[-2000:]}"
            return self.run(*probe, check=False).returncode == 0

        until(command[0], answers)

    def install(self, engine, *flags):
        self.run(GPUSLICE, "install", engine, "--prefix", self.directory / "prefix", *flags)

    def stop(self):
        for daemon in reversed(self.daemons):
            daemon.terminate()
            daemon.wait(30)


@pytest.fixture
def machine(host):
    private = Machine(host.directory)
    yield private
    private.stop()


@pytest.mark.skipif(not shutil.which("dockerd"), reason="no dockerd on the PATH")
def test_the_readmes_docker_line(machine):
    line = re.search(
        r"^docker run .*?(?<!\\)$", (ROOT / "README.md").read_text(), re.MULTILINE | re.DOTALL
    )[0]
    image = re.search(r"\bpytorch/\S+", line)[0]
    machine.install_fake("nvidia-container-runtime-hook", "hook")
    runtimes = {"toolkit": {"path": machine.install_fake("toolkit-runtime", "runtime")}}
    settings = json.dumps(
        {"default-runtime": "toolkit", "runtimes": runtimes, "storage-driver": "vfs"}
    )
    machine.run("sh", "-c", 'mkdir -p /etc/docker; echo "$0" >/etc/docker/daemon.json', settings)
    machine.install("docker")
    no_network = ["--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"]
    machine.start_daemon(["dockerd", *no_network], ["docker", "info"])
    changes = " ".join(f"--change 'ENV {key}={value}'" for key, value in ENVIRONMENT.items())
    machine.run(
        "sh", "-c", f"tar -C {machine.directory}/rootfs -c . | docker import {changes} - {image}"
    )

    output = machine.run("sh", "-c", line).stdout
    print(machine.run("docker", "--version").stdout, line, output, sep="\n")
    assert output.split() == ["8.0", "GiB"]

    run = ["docker", "run", "--gpus", "device=0", "--annotation"]
    machine.run(*run, "gpuslice.memory=8g", "--detach", "--name=job", image, "sleep", "infinity")
    assert (
        machine.run("docker", "exec", "job", "env", "-i", PYTHON, "-c", TORCH).stdout.strip()
        == TORCH_SAYS
    )
    assert [
        entry["name"] for entry in json.loads(machine.run(GPUSLICE, "ps", "--json").stdout)
    ] == ["job"]
    refusal = machine.run(*run, "gpuslice.memory=100%", image, "true", check=False)
    print(refusal.stderr)
    assert refusal.returncode != 0
    assert "job" in refusal.stderr
    machine.run("docker", "rm", "--force", "job")
    assert json.loads(machine.run(GPUSLICE, "ps", "--json").stdout) == []


@pytest.mark.skipif(not shutil.which("ctr"), reason="no containerd on the PATH")
def test_containerd(machine):
    machine.run(
        "sh",
        "-c",
        "mkdir -p /etc/containerd; containerd config default >/etc/containerd/config.toml",
    )
    machine.install("containerd", "--runtime", shutil.which("runc"))
    wrapper = machine.directory / "prefix/containerd/gpuslice-runtime"
    machine.start_daemon(["containerd"], ["ctr", "version"])
    result = machine.run(
        *("ctr", "run", "--rm", f"--runc-binary={wrapper}", "--annotation=gpuslice.memory=8g"),
        *(f"--device={path}" for path in DEVICES),
        *(
            f"--mount=type=bind,src={source},dst={at},options=rbind:ro"
            for at, source in BINDS.items()
        ),
        *("--rootfs", machine.directory / "rootfs", "job", PYTHON, "-c", TORCH),
    )
    assert result.stdout.strip() == TORCH_SAYS


def test_run(host):
    assert (
        host.gpuslice("run", "--memory=8g", "--compute=30", "--", PYTHON, "-c", TORCH).strip()
        == TORCH_SAYS
    )


def test_run_without_root(host):
    executable = shutil.copy(GPUSLICE, host.directory)
    command = [executable, "run", "--memory=8g", "--", PYTHON, "-c", TORCH]
    output = subprocess.check_output(
        command, text=True, user=65534, group=65534, cwd="/", env=ENVIRONMENT
    )
    assert output.strip() == TORCH_SAYS
