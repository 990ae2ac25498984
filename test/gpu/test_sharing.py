"""The queue, and the hiding of a GPU from a container."""

import json
import os
import time

import pytest
from harness import DEVICES, GIB, MODELS, PYTHON, until

CU_INIT = "import ctypes; print(ctypes.CDLL('libcuda.so.1').cuInit(0))"
CUDA_ERROR_NO_DEVICE = 100


def test_pytorch_waits_and_then_runs(host):
    holder = host.start(memory="100%")
    with host.agent():
        waiter = host.start(gpus="auto", memory="8g", wait="true")
        job = waiter.spawn(*MODELS)
        job.send("info")
        until("PyTorch to reach the driver", lambda: "waiting for room" in job.stderr(), 60)
        time.sleep(1)
        assert job.process.poll() is None
        assert host.slices()[waiter.name]["state"] == "waiting"
        assert waiter.driver_bytes() == 0

        holder.remove()
        assert job.read()["total"] == 8 * GIB
        assert job.ask("take", 4096)["taken"]


def test_the_deadline_is_an_ordinary_error(host):
    host.start(memory="100%")
    with host.agent():
        waiter = host.start(memory="8g", wait="1s")
        status = waiter.python(CU_INIT)
    print(f"cuInit returned {status}")
    assert status != 0


@pytest.mark.skipif(not os.path.exists("/sys/fs/cgroup/cgroup.controllers"), reason="cgroup v1")
@pytest.mark.parametrize("way", ["cgroup", "cover"])
def test_a_hidden_gpu_is_not_found(host, way):
    """With one GPU there is no other to hide, so the record is told to hide that one."""
    container = host.start(memory="8g")
    assert container.python(CU_INIT) == 0
    entry = host.slices()[container.name]
    path = host.directory / "state/slices" / entry["key"] / "record.json"
    hiding = {
        "pid": entry["hostPid"],
        "rootfs": str(container.bundle / "rootfs"),
        "minors": [os.minor(os.stat(DEVICES[0]).st_rdev)],
    }
    if way == "cgroup":
        hiding["cgroup"] = {"version": 2, "directory": f"/sys/fs/cgroup{container.cgroup}"}
    waiting = {"count": 1, "reason": "", "hiding": hiding}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"waiting": waiting}))
    (host.directory / "state/queue").touch()
    with host.agent():
        until("the agent to hide it", lambda: "waiting" not in json.loads(path.read_text()))

    container.runc("update", "--pids-limit=1000")
    is_covered = container.output("stat", "--format=%t", DEVICES[0]).strip() == "1"
    assert is_covered == (way == "cover")
    assert container.output(PYTHON, "-c", CU_INIT).strip() == str(CUDA_ERROR_NO_DEVICE)
    listing = container.output("sh", "-c", "nvidia-smi -L 2>&1 || true")
    print(listing)
    assert "UUID" not in listing
