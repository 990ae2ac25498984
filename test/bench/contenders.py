"""The ways to give a container part of a GPU that the benchmark compares."""

import os
import subprocess
import tempfile
from pathlib import Path

from harness import bind_mounts


def without_hooks(config):
    """gpuslice reads HAMi-core's variables too, and would limit a peer's container as well."""
    del config["hooks"]


class Native:
    name = "native"
    warm_s = 5  # before a share is measured: gpuslice repays its first burst within this

    def start(self, host, **_):
        return host.start(edit=without_hooks)

    def close(self):
        pass


class Control(Native):
    """A second native container. Its difference from the first shows the noise."""

    name = "native again"


class Gpuslice(Native):
    name = "gpuslice"

    def start(self, host, memory_mib=None, compute=None):
        request = {"memory": memory_mib and f"{memory_mib}m", "compute": compute and f"{compute}%"}
        return host.start(**{key: value for key, value in request.items() if value})


class Swapping(Native):
    """Its host must be a SwapHost."""

    name = "swapping slice"

    def start(self, host, memory_mib):
        return host.start(memory=f"{memory_mib}m", swap="true")


class Preload(Native):
    """A library for LD_PRELOAD that reads HAMi-core's variables."""

    def __init__(self, library):
        self.library = Path(library).resolve()
        self.name = self.library.stem

    def start(self, host, memory_mib=None, compute=None):
        env = {
            "LD_PRELOAD": f"/peer/{self.library.name}",
            "CUDA_DEVICE_MEMORY_LIMIT": f"{memory_mib or 0}m",
            "CUDA_DEVICE_SM_LIMIT": compute or 0,
            "GPU_CORE_UTILIZATION_POLICY": "force",
            "LIBCUDA_LOG_LEVEL": 0,
        }

        def bring_library(config):
            without_hooks(config)
            config["mounts"] += bind_mounts({"/peer": self.library.parent})

        container = host.start(env, bring_library)
        container.output("mkdir", "-p", "/tmp/vgpulock")
        return container


class Mps(Native):
    """NVIDIA's Multi-Process Service, with a daemon of the benchmark's own."""

    name = "MPS"
    warm_s = 1  # MPS limits the number of SMs, which takes effect at once

    def __init__(self):
        self.directory = tempfile.TemporaryDirectory(prefix="mps-")
        self.env = dict.fromkeys(
            ("CUDA_MPS_PIPE_DIRECTORY", "CUDA_MPS_LOG_DIRECTORY"), self.directory.name
        )
        self.running = False

    def control(self, *flags, **options):
        subprocess.run(
            ["nvidia-cuda-mps-control", *flags],
            env=os.environ | self.env,
            check=True,
            timeout=60,
            **options,
        )

    def start(self, host, memory_mib=None, compute=None, env=None):
        if not self.running:
            self.control("-d")
            self.running = True
        env = self.env | (env or {})
        if memory_mib:
            env["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] = f"0={memory_mib}M"
        if compute:
            env["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] = compute

        def share_with_daemon(config):
            without_hooks(config)
            config["mounts"] += bind_mounts(
                {path: path for path in (self.directory.name, "/dev/shm")}, "rw"
            )
            config["linux"]["namespaces"].remove({"type": "ipc"})

        return host.start(env, share_with_daemon)

    def close(self):
        if self.running:
            self.control(input=b"quit\n")
        self.running = False
