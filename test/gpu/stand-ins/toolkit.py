"""A fake of NVIDIA's container toolkit, which also supplies a PyTorch image's files.

`hook` is the prestart hook that `docker --gpus` asks for: it makes the device nodes. `runtime` goes
between gpuslice's wrapper and runc: it lets the container use those nodes, which the real hook does
by itself, and binds the host's /usr and /opt, where the driver and PyTorch are.
"""

import json
import os
import stat
import sys
from pathlib import Path

from harness import BINDS, DEVICES, bind_mounts, device_rules


def hook():
    state = json.load(sys.stdin)
    rootfs = json.loads(Path(state["bundle"], "config.json").read_text())["root"]["path"]
    os.umask(0)
    for path in DEVICES:
        os.mknod(
            f"/proc/{state['pid']}/root{rootfs}{path}", stat.S_IFCHR | 0o666, os.stat(path).st_rdev
        )


def runtime(arguments):
    if "create" in arguments:
        path = Path(arguments[arguments.index("--bundle") + 1], "config.json")
        config = json.loads(path.read_text())
        config["mounts"] += bind_mounts(BINDS)
        config["linux"]["resources"]["devices"] += device_rules()
        path.write_text(json.dumps(config))
    os.execvp("runc", ["runc", *arguments])


if sys.argv[1] == "hook":
    hook()
else:
    runtime(sys.argv[2:])
