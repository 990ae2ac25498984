"""PyTorch under real Docker and containerd, and under `gpuslice run`."""

import re
import shutil
import subprocess

import pytest
from harness import BINDS, DEVICES, ENVIRONMENT, GIB, GPUSLICE, PYTHON, ROOT
from machine import Machine

TORCH = """
import torch
x = torch.ones(1024, 1024, device="cuda")
try:
    torch.empty(9 << 30, dtype=torch.uint8, device="cuda")
except torch.OutOfMemoryError:
    print(torch.cuda.get_device_properties(0).total_memory, int((x @ x)[0, 0]))
"""
TORCH_SAYS = f"{8 * GIB} 1024"


@pytest.fixture
def machine(host):
    with Machine(host.directory) as private:
        yield private


@pytest.mark.skipif(not shutil.which("dockerd"), reason="no dockerd on the PATH")
def test_the_readmes_docker_line(machine):
    line = re.search(
        r"^docker run .*?(?<!\\)$", (ROOT / "README.md").read_text(), re.MULTILINE | re.DOTALL
    )[0]
    image = re.search(r"\bpytorch/\S+", line)[0]
    machine.start_docker(image)

    output = machine.run("sh", "-c", line).stdout
    print(machine.run("docker", "--version").stdout, line, output, sep="\n")
    assert output.split() == ["8.0", "GiB"]

    run = ["docker", "run", "--gpus", "device=0", "--annotation"]
    machine.run(*run, "gpuslice.memory=8g", "--detach", "--name=job", image, "sleep", "infinity")
    assert (
        machine.run("docker", "exec", "job", "env", "-i", PYTHON, "-c", TORCH).stdout.strip()
        == TORCH_SAYS
    )
    assert [entry["name"] for entry in machine.slices()] == ["job"]
    refusal = machine.run(*run, "gpuslice.memory=100%", image, "true", check=False)
    print(refusal.stderr)
    assert refusal.returncode != 0
    assert "job" in refusal.stderr
    machine.run("docker", "rm", "--force", "job")
    assert machine.slices() == []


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
