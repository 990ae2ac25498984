"""A fake of NVIDIA's container toolkit, which also supplies a PyTorch image's files.

`hook` is the prestart hook that `docker --gpus` asks for: it makes the device nodes. `runtime` goes
between gpuslice's wrapper and runc: it lets the container use those nodes, which the real hook does
by itself, and binds the host's /usr and /opt, where the driver and PyTorch are.

`image` fakes only the image, and goes between the wrapper and the real toolkit's runtime.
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


def add_devices_and_files(config, _bundle):
    config["mounts"] += bind_mounts(BINDS)
    config["linux"]["resources"]["devices"] += device_rules()


def add_files(config, bundle):
    """The toolkit makes mount points and links under /usr, so that is a writable overlay."""
    layers = {"upperdir": bundle / "usr-upper", "workdir": bundle / "usr-work"}
    for path in layers.values():
        path.mkdir(exist_ok=True)
    options = ["lowerdir=/usr", *(f"{name}={path}" for name, path in layers.items())]
    usr = {"destination": "/usr", "source": "overlay", "type": "overlay", "options": options}
    config["mounts"] += [usr, *bind_mounts({at: BINDS[at] for at in BINDS if at != "/usr"})]


def runtime(edit, next_runtime, arguments):
    if "create" in arguments:
        bundle = Path(arguments[arguments.index("--bundle") + 1])
        config = json.loads((bundle / "config.json").read_text())
        edit(config, bundle)
        (bundle / "config.json").write_text(json.dumps(config))
    os.execvp(next_runtime, [next_runtime, *arguments])


if sys.argv[1] == "hook":
    hook()
elif sys.argv[1] == "image":
    runtime(add_files, "nvidia-container-runtime", sys.argv[2:])
else:
    runtime(add_devices_and_files, "runc", sys.argv[2:])
