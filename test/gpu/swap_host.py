"""A host whose agent runs, so that its slices can swap."""

import json
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest import SkipTest

from harness import GIB, MIB, PROGRAMS, Host, Program, card_used, driver_processes
from kernel_log import new_messages, stop_at_xid

# Less than `swap.timeout`, after which a slice that is stuck would answer from host RAM.
MOVE_TIMEOUT_S = 25


def need_host_ram(gib):
    """Swapped memory is pinned, and pinning more than half of a host's RAM can bring it down."""
    lines = map(str.split, Path("/proc/meminfo").read_text().splitlines())
    gib_of = {name: int(kib) * 1024 / GIB for name, kib, *_ in lines}
    allowed = min(gib_of["MemTotal:"] / 2, gib_of["MemAvailable:"] * 0.75)
    if gib > allowed:
        raise SkipTest(f"it would pin {gib} GiB of host RAM, and {allowed:.1f} GiB is safe here")


def reserved_memory_for(card_gib, gpus_json):
    """The `reservedMemory` that makes the first GPU that small."""
    usable = json.loads(gpus_json)[0]["usableBytes"]
    if usable < card_gib * GIB:
        raise SkipTest(f"it needs a card of {card_gib} GiB, and this has {usable / GIB:.1f}")
    return f"{int(usable - card_gib * GIB) // MIB}m"


def swap_status(entry):
    """All that `ps --json` says about a slice's swapping. No fault is injected, so none may show."""
    status = entry["swap"] | entry["gpus"][0]["swap"]
    if trouble := status["problem"] or entry["fault"]:
        raise RuntimeError(f"the limiter of {entry['name']} reports: {trouble}")
    return status


def describe_threads(pid):
    """Where each thread sleeps in the kernel, which tells a wait for room from a stalled driver."""
    threads = []
    for task in Path(f"/proc/{pid}/task").glob("*"):
        with suppress(OSError):
            threads.append(
                ":".join((task / name).read_text().strip() for name in ("comm", "wchan"))
            )
    return " ".join(dict.fromkeys(threads))


def print_diagnostics(logs, gpuslice):
    """What the logs, the driver and `gpuslice(*words)` have to say. The last could hang."""
    for path in logs:
        print(f"--- {path.name}", path.read_text()[-2000:] if path.exists() else "", sep="\n")
    print("--- dmesg", *new_messages()[:20], sep="\n")
    print(f"--- the driver, with {card_used() // MIB} MiB in use")
    for pid, used in driver_processes().items():
        print(f"PID {pid}, {used // MIB} MiB: {describe_threads(pid)}")
    print("--- gpuslice", gpuslice("gpus"), gpuslice("ps"), sep="\n")
    for entry in json.loads(gpuslice("ps", "--json")):
        print(entry["name"], entry["swap"], entry["gpus"][0]["swap"], flush=True)


class SwapHost(Host):
    """`limits_gib` is the sum of its swapping slices' limits, and `swap` the configuration's key.

    A block that ends in an exception prints diagnostics first. One that leaves an Xid fails.
    """

    def __init__(self, limits_gib, card_gib=None, **swap):
        stop_at_xid()
        need_host_ram(limits_gib)
        super().__init__()
        self.card_gib = card_gib
        self.configure(swap={"hostMemory": f"{limits_gib}g", **swap})
        self.running = ExitStack()
        self.processes = []

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.push(self)
            if self.card_gib:
                gpus = self.gpuslice("gpus", "--json")
                self.configure(reservedMemory=reserved_memory_for(self.card_gib, gpus))
            self.running.enter_context(self.agent())
            on_failure.pop_all()
        return self

    def __exit__(self, kind, *_):
        with ExitStack() as steps:  # all of them run, the last one first
            steps.callback(stop_at_xid)
            steps.callback(super().__exit__)
            steps.push(self.running)
            for process in self.processes:
                steps.callback(process.wait, MOVE_TIMEOUT_S)
                steps.callback(process.kill)
            steps.callback(self.remove_containers)
            if kind and kind is not SkipTest:
                print_diagnostics([self.agent_log, Path(self.settings["logFile"])], self.gpuslice)

    def spawn(self, *command):
        """A program outside any container, which ends with the host."""
        program = Program(command)
        self.processes.append(program.process)
        return program

    def native_pattern(self):
        return self.spawn(PROGRAMS / "pattern")

    def swap(self, name):
        return swap_status(self.slices()[name])

    def suspend(self, name):
        self.run_with_deadline("suspend", name)

    def resume(self, name):
        self.run_with_deadline("resume", name)

    def run_with_deadline(self, verb, name):
        """These commands have none of their own. They do end by themselves if a move fails."""
        command = [*self.command, verb, name]
        result = subprocess.run(
            command, capture_output=True, text=True, timeout=MOVE_TIMEOUT_S, check=False
        )
        if result.returncode:
            raise RuntimeError(f"{verb} failed: {result.stderr}")
