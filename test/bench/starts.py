"""What the hook adds to the start of a container."""

import shlex
import statistics
from functools import partial

from contenders import without_hooks
from figures import compare, median_interval, report
from harness import GPUSLICE, Host

REQUEST = {"memory": "700m", "compute": "1%"}
FUSE = b"NODE_SEA_FUSE_fce680ab2cc467b6e072b8b5df1996b2:"
ROUNDS = 21
BUILD_ROUNDS = 201  # one start differs from the next by more than two builds may


def time_start(start):
    container = start()
    container.remove()
    return container.start_seconds * 1e6


def container_start(other_builds, rounds):
    with Host() as host:
        with_slice = partial(host.start, memory="8g")
        ways = {
            "no hook": partial(host.start, edit=without_hooks),
            "no request": host.start,
            "gpuslice": with_slice,
            "auto": partial(with_slice, gpus="auto"),
        }
        compare("runc run", ways, time_start, rounds or ROUNDS)
        for executable in other_builds:
            compare_with_build(with_slice, executable, rounds or BUILD_ROUNDS)


def compare_with_build(with_slice, executable, rounds):
    with Host(executable.resolve()) as other:
        del other.settings["historyDir"]  # an early build does not know it
        other.configure()
        ways = {str(executable): partial(other.start, memory="8g"), "gpuslice": with_slice}
        theirs, ours = compare("runc run, builds", ways, time_start, rounds).values()
    extra_ms = sorted((a - b) / 1000 for a, b in zip(ours, theirs))
    label = f"runc run, gpuslice less {executable}"
    report(label, median_ms=statistics.median(extra_ms), interval=median_interval(extra_ms))


def plain_node(directory):
    """The executable is Node with a program in it. With the SEA fuse off, it is just Node."""
    path = directory / "node"
    path.write_bytes(GPUSLICE.read_bytes().replace(FUSE + b"1", FUSE + b"0"))
    path.chmod(0o755)
    return path


def time_as_hook(host, command):
    """Runs the command as a prestart hook under runc, and returns its time in microseconds."""
    result = host.directory / "elapsed"
    now = "${EPOCHREALTIME/./}"
    script = f"t={now}; {command} && echo $(({now} - t)) > {result}"

    def edit(config):
        config["hooks"]["prestart"] = [
            {"path": "/bin/bash", "args": ["bash", "--norc", "-c", script], "env": []}
        ]

    host.start(edit=edit, **REQUEST).remove()
    return float(result.read_text())


def prestart():
    def measure(command):
        return time_as_hook(host, command)

    with Host() as host:
        hook = shlex.join([*host.command, "hook", "prestart"])
        subjects = {
            "node -e 0": f"{plain_node(host.directory)} -e 0 </dev/null",
            "gpuslice": hook,
        }
        compare("prestart, 1 slice", subjects, measure, ROUNDS)
        for _ in range(99):
            host.start(**REQUEST)
        compare("prestart, 100 slices", subjects, measure, ROUNDS)
