"""Containers on this host's first GPU, under real runc with the built executable as their hook.

The host's /usr and /opt are bound into each, so they have its driver, Python and frameworks.
"""

import glob
import json
import os
import select
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pynvml

MIB = 1 << 20
GIB = 1 << 30
ROOT = Path(__file__).resolve().parents[2]
GPUSLICE = Path(os.environ.get("GPUSLICE_TEST_EXECUTABLE") or ROOT / "dist/gpuslice").resolve()
PROGRAMS = ROOT / "build/gpu"
SCRIPTS = ROOT / "test/gpu/programs"
TIMEOUT_S = 120
OUT_OF_MEMORY = 2  # CUDA_ERROR_OUT_OF_MEMORY

BINDS = {"/usr": "/usr", "/opt": "/opt", "/programs": PROGRAMS, "/scripts": SCRIPTS}
INHERITED = (
    "PATH",
    "LD_LIBRARY_PATH",
    "CUDA_HOME",
    "VK_DRIVER_FILES",
    "__EGL_VENDOR_LIBRARY_FILENAMES",
)
ENVIRONMENT = {"HOME": "/tmp"} | {key: os.environ[key] for key in INHERITED if key in os.environ}
PYTHON = sys.executable
MODELS = (PYTHON, "/scripts/models.py")
ALLOCATORS = ["backend:native", "expandable_segments:True", "backend:cudaMallocAsync"]

pynvml.nvmlInit()
CARD = pynvml.nvmlDeviceGetHandleByIndex(0)
DEVICES = [
    f"/dev/nvidia{pynvml.nvmlDeviceGetMinorNumber(CARD)}",
    "/dev/nvidiactl",
    *glob.glob("/dev/nvidia-uvm*"),
]


def until(what, condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.02)
    return result


def card_used():
    return pynvml.nvmlDeviceGetMemoryInfo(CARD).used


def driver_processes():
    """The driver's own figure for each host PID, in bytes."""
    processes = pynvml.nvmlDeviceGetComputeRunningProcesses(CARD)
    processes += pynvml.nvmlDeviceGetGraphicsRunningProcesses(CARD)
    return {process.pid: process.usedGpuMemory or 0 for process in processes}


def make_rootfs(path):
    for name in ("etc", "tmp", *BINDS):
        (path / name.lstrip("/")).mkdir(parents=True)
    (path / "tmp").chmod(0o1777)
    for name in ("bin", "sbin", "lib", "lib64"):
        (path / name).symlink_to(f"usr/{name}")
    for name in ("ld.so.cache", "passwd", "group"):
        shutil.copy(f"/etc/{name}", path / "etc")
    shutil.copytree("/etc/alternatives", path / "etc/alternatives", symlinks=True)
    (path / "etc/hosts").write_text("127.0.0.1 localhost\n")


def bind_mounts(binds, access="ro"):
    return [
        {"destination": at, "source": str(source), "type": "bind", "options": ["rbind", access]}
        for at, source in binds.items()
    ]


def device_entries():
    numbers = {path: os.stat(path).st_rdev for path in DEVICES}
    return [
        {"path": path, "type": "c", "major": os.major(n), "minor": os.minor(n), "fileMode": 0o666}
        for path, n in numbers.items()
    ]


def device_rules():
    return [entry | {"allow": True, "access": "rw"} for entry in device_entries()]


def may_take_descriptors(config):
    """PyTorch passes expandable segments between processes with pidfd_getfd."""
    sets = ("bounding", "effective", "permitted")
    config["process"]["capabilities"] = {name: ["CAP_SYS_PTRACE"] for name in sets}


def output_of(command):
    return subprocess.check_output([str(word) for word in command], text=True, timeout=TIMEOUT_S)


class Program:
    """A running program that answers each line with a line of JSON."""

    def __init__(self, command):
        self.errors = tempfile.TemporaryFile("w+")  # noqa: SIM115 - lives as long as the program
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self.errors}
        self.process = subprocess.Popen([str(word) for word in command], text=True, **pipes)
        self.unread = b""

    def send(self, *words):
        print(*words, file=self.process.stdin, flush=True)

    def has_output(self, seconds):
        return bool(select.select([self.process.stdout], [], [], max(0, seconds))[0])

    def read(self, seconds=TIMEOUT_S):
        deadline = time.monotonic() + seconds
        while b"\n" not in self.unread:
            ready = self.has_output(deadline - time.monotonic())
            more = os.read(self.process.stdout.fileno(), MIB) if ready else b""
            if not more:
                raise RuntimeError(f"no answer from {self.process.args}: {self.stderr()}")
            self.unread += more
        line, self.unread = self.unread.split(b"\n", 1)
        return json.loads(line)

    def ask(self, *words):
        self.send(*words)
        return self.read()

    def stderr(self):
        self.errors.seek(0)
        return self.errors.read()

    def finish(self):
        self.process.stdin.close()
        return self.process.wait(TIMEOUT_S)


def ask_all(programs, *words):
    for program in programs:
        program.send(*words)
    return [program.read() for program in programs]


class Host:
    """A state directory of its own, and the containers started with it."""

    def __init__(self, executable=GPUSLICE):
        self.directory = Path(tempfile.mkdtemp(prefix="gpuslice-"))
        self.directory.chmod(0o755)
        self.config = self.directory / "config.json"
        self.agent_log = self.directory / "agent.log"
        paths = {"stateDir": self.directory / "state", "logFile": self.directory / "log"}
        paths["historyDir"] = self.directory / "history"
        self.settings = {key: str(path) for key, path in paths.items()}
        self.configure()
        self.command = [str(executable), "--config", str(self.config)]
        self.runc = ["runc", "--root", str(self.directory / "runc")]
        self.containers = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.remove_containers()
        shutil.rmtree(self.directory, ignore_errors=True)

    def remove_containers(self):
        with ThreadPoolExecutor() as pool:
            list(pool.map(Container.remove, list(self.containers)))

    def configure(self, **settings):
        self.settings |= settings
        self.config.write_text(json.dumps(self.settings))

    def gpuslice(self, *words):
        return output_of([*self.command, *words])

    def slices(self):
        return {entry["name"]: entry for entry in json.loads(self.gpuslice("ps", "--json"))}

    @contextmanager
    def agent(self):
        with self.agent_log.open("w") as output:
            command = [*self.command, "agent", "--listen=none"]
            process = subprocess.Popen(command, stdout=output, stderr=output)
        try:
            until("the agent", lambda: "agent started" in self.agent_log.read_text(), 10)
            yield
        finally:
            process.kill()
            process.wait(TIMEOUT_S)

    def start(self, env=None, edit=None, **request):
        """`request` holds the annotations; `edit` may change the OCI config."""
        container = Container(self, request, env or {}, edit)
        self.containers.append(container)
        return container


class Container:
    def __init__(self, host, request, env, edit):
        self.host = host
        self.name = f"t{uuid.uuid4().hex[:8]}"
        self.bundle = host.directory / self.name
        self.cgroup = f"/gpuslice-test-{self.name}"
        make_rootfs(self.bundle / "rootfs")
        config = self.oci_config(request, env)
        if edit:
            edit(config)
        (self.bundle / "config.json").write_text(json.dumps(config))
        with tempfile.TemporaryFile("w+") as output:
            command = [*host.runc, "run", "--detach", "--bundle", self.bundle, self.name]
            # With a timeout of its own, subprocess would poll, and notice the end up to 50 ms late.
            command = ["timeout", "--foreground", "--signal=KILL", str(TIMEOUT_S), *command]
            began = time.perf_counter()
            failed = subprocess.call(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
            self.start_seconds = time.perf_counter() - began
            if failed:
                output.seek(0)
                raise RuntimeError(output.read())

    def oci_config(self, request, env):
        def hook(stage):
            args = [*self.host.command, "hook", stage]
            return [{"path": args[0], "args": args, "env": []}]

        systems = {"/proc": "proc", "/sys": "sysfs", "/dev": "tmpfs", "/dev/shm": "tmpfs"}
        return {
            "ociVersion": "1.0.2",
            "root": {"path": "rootfs"},
            "annotations": {f"gpuslice.{key}": str(value) for key, value in request.items()},
            "hooks": {stage: hook(stage) for stage in ("prestart", "poststop")},
            "process": {
                "args": ["sleep", "infinity"],
                "cwd": "/tmp",
                "user": {"uid": 0, "gid": 0},
                "env": [f"{key}={value}" for key, value in (ENVIRONMENT | env).items()],
            },
            "mounts": [
                {"destination": at, "source": kind, "type": kind} for at, kind in systems.items()
            ]
            + bind_mounts(BINDS),
            "linux": {
                "cgroupsPath": self.cgroup,
                "namespaces": [{"type": kind} for kind in ("pid", "mount", "ipc", "network")],
                "devices": device_entries(),
                "resources": {"devices": device_rules()},
            },
        }

    def runc(self, verb, *words):
        return output_of([*self.host.runc, verb, *words, self.name])

    def spawn(self, *command, flags=()):
        return Program([*self.host.runc, "exec", *flags, self.name, *command])

    def program(self, name, *words):
        return self.spawn(f"/programs/{name}", *words)

    def output(self, *command, env=None):
        flags = [f"--env={key}={value}" for key, value in (env or {}).items()]
        return output_of([*self.host.runc, "exec", *flags, self.name, *command])

    def python(self, source, env=None):
        """Runs the source, and returns the JSON on its last line."""
        return json.loads(self.output(PYTHON, "-c", source, env=env).splitlines()[-1])

    def kill(self, pid, signal="KILL"):
        self.output("sh", "-c", f"kill -{signal} {pid}")

    def status(self):
        return self.host.slices()[self.name]["gpus"][0]

    def has_process(self, host_pid):
        try:
            return self.cgroup in Path(f"/proc/{host_pid}/cgroup").read_text()
        except OSError:
            return False

    def driver_bytes(self):
        return sum(used for pid, used in driver_processes().items() if self.has_process(pid))

    def pin_to_core(self, core):
        """Looks at the main thread of each process only."""
        for pid in json.loads(self.runc("ps", "--format=json")):
            os.sched_setaffinity(pid, {core})

    def remove(self):
        self.host.containers.remove(self)
        self.runc("delete", "--force")


class Peak:
    """The highest value that a function gave while the block ran."""

    def __init__(self, read):
        self.read = read
        self.value = 0
        self.done = threading.Event()
        self.thread = threading.Thread(target=self.watch)

    def watch(self):
        while not self.done.wait(0.02):
            self.value = max(self.value, self.read())

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.done.set()
        self.thread.join()
        self.value = max(self.value, self.read())


def rate(answer, first=0.0, last=float("inf")):
    """Units of work per second, between two times in a `run`."""
    points = [point for point in answer["progress"] if first - 0.005 <= point[0] < last + 0.015]
    (t0, work0), (t1, work1) = points[0], points[-1]
    return (work1 - work0) / (t1 - t0)


def run_load(programs, shape, seconds):
    return ask_all(programs, "run", shape, time.time() + 0.05, seconds)
