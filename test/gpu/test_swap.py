"""Swap keeps every byte, and every slice gets its room. The benchmark measures how fast it is.

The tests go from the smallest round trip on, so run them with -x.
"""

import json
import os
import subprocess
import time

import pytest
from harness import GIB, OUT_OF_MEMORY, PROGRAMS, TIMEOUT_S, until
from swap_host import MOVE_TIMEOUT_S, SwapHost
from swap_loads import (
    CARD_GIB,
    Server,
    allocate_beside_moves,
    ask_three_servers,
    fill,
    move_during,
    round_trip,
)

pytestmark = pytest.mark.alone


def test_a_swapping_slice_runs_and_sees_its_limit():
    """Only the limiter's test pattern moves here. `host.swap` raises if that failed."""
    with SwapHost(2) as host:
        server = Server(host, 1)
        server.check()
        assert server.program.ask("info")["total"] == 2 * GIB
        assert server.program.ask("fill", 2048)["status"] == OUT_OF_MEMORY
        assert host.swap(server.name)["state"] == "resident"


def test_the_doctor_proves_a_round_trip():
    with SwapHost(2) as host:
        command = [*host.command, "doctor", "--swap", "--no-proof", "--json"]
        result = subprocess.run(
            command, capture_output=True, text=True, timeout=TIMEOUT_S, check=False
        )
        print(result.stderr)
        (finding,) = (each for each in json.loads(result.stdout) if each["check"] == "swap")
        print(finding)
        assert finding["status"] == "ok"


def test_a_round_trip_in_a_container():
    with SwapHost(2) as host:
        server = Server(host, 1)
        round_trip(host, server.name, server.program, GIB)
        assert server.container.driver_bytes() > GIB
        assert server.program.finish() == 0


@pytest.fixture
def without_rdma_devices(tmp_path):
    """They rule out swap under `run`, so /dev is replaced in the mount namespace of run.sh."""
    assert os.environ.get("GPUSLICE_TEST_ENTERED"), "start the tests with test/gpu/run.sh"
    script = """
        mount -t tmpfs tmpfs "$0"
        cp -a /dev/null /dev/urandom /dev/kmsg /dev/nvidia[0-9]* /dev/nvidiactl /dev/nvidia-uvm* "$0"
        mount --move "$0" /dev
    """
    subprocess.run(["sh", "-ec", script, tmp_path], check=True)
    yield
    subprocess.run(["umount", "--lazy", "/dev"], check=True)


@pytest.mark.usefixtures("without_rdma_devices")
def test_a_round_trip_under_run():
    with SwapHost(2) as host:
        command = [*host.command, "run", "--swap", "--memory=2g", "--", PROGRAMS / "pattern"]
        program = fill(host.spawn(*command), 1024)
        (name,) = host.slices()
        round_trip(host, name, program, GIB)
        assert program.finish() == 0


def test_an_idle_slice_leaves_the_card_and_work_wakes_it():
    with SwapHost(2, idleAfter="1s") as host:
        server = Server(host, 1)
        for _ in range(2):
            until("the move out", lambda: host.swap(server.name)["swappedBytes"] >= GIB, 10)
            until("the driver to free it", lambda: server.container.driver_bytes() < GIB / 2, 10)
            before = host.swap(server.name)["in"]["bytes"]
            print(f"the answer took {server.check():.3f} s")
            assert host.swap(server.name)["in"]["bytes"] >= before + GIB


def test_a_slice_is_not_idle_until_its_one_long_kernel_ends():
    """The kernel takes about 4 s. The agent takes a slice for idle after 0.35 s."""
    with SwapHost(2) as host:
        container = host.start(memory="2g", swap="true")
        program = container.program("load")
        program.ask("info")

        def idle_seconds():
            return host.slices()[container.name]["idleSeconds"]

        until("it to be idle", lambda: idle_seconds() > 1, 10)
        program.send("run", "very-long", time.time(), 0.1)
        until("the launch", lambda: idle_seconds() < 1, 5)
        end, seen = time.monotonic() + 2, []
        while time.monotonic() < end:
            seen.append(idle_seconds())
        assert max(seen) < 0.35, seen
        program.read()
        until("it to be idle again", lambda: idle_seconds() > 1, 10)


def test_kernels_in_flight_lose_no_write():
    with SwapHost(2) as host:
        server = Server(host, 1)
        move_during(host, server.name, 20, server.check)
        server.check()


def test_pauses_for_a_cap_for_priority_and_for_swap_overlap_and_all_end():
    """The driver counts pauses, so a single one without its resume would stop the slice for good."""
    with SwapHost(2) as host:
        server = Server(host, 1, compute=10, priority="low")
        service = host.start(priority="high").program("service")
        service.ask("info")
        service.send("replies", time.time(), 60, 2, 34, 2)
        move_during(host, server.name, 20, lambda: [server.check() for _ in range(40)])
        status = server.container.status()
        print(status)
        assert status["throttledSeconds"] > 0
        assert status["yieldedSeconds"] > 0


def test_a_new_weight_does_not_let_a_suspended_slice_run():
    with SwapHost(2) as host:
        server = Server(host, 1)
        host.suspend(server.name)
        server.program.send("check")
        host.gpuslice("update", server.name, "--weight=400")
        assert not server.program.has_output(1)
        host.resume(server.name)
        assert server.program.read(MOVE_TIMEOUT_S) == {"wrong": 0}


def test_two_slices_that_do_not_fit_together_change_places():
    with SwapHost(10, card_gib=6) as host:
        servers = [Server(host, 4) for _ in range(2)]
        for server in servers * 2:
            print(f"the answer took {server.check():.3f} s")
            assert host.swap(server.name)["state"] == "resident"
            assert sum(each.container.driver_bytes() for each in servers) <= 6 * GIB


def test_a_slice_without_swap_gets_its_whole_limit_while_others_move():
    figures = allocate_beside_moves(handovers=10)
    print(figures)
    assert figures["moves_in"] >= 10
    assert figures["fills"] >= 10
    assert figures["failed"] == 0


def test_three_servers_share_a_card_that_holds_two():
    figures = ask_three_servers(requests=12)
    print(figures)
    assert figures["moves_in"] >= 3
    # The driver has 8 MiB of its own for each context, and each limiter a little for its copies.
    assert figures["peak_on_card_mib"] <= CARD_GIB * 1024 + 64


def test_a_round_trip_after_the_program_has_reset_its_device():
    with SwapHost(2) as host:
        server = Server(host, 1)
        round_trip(host, server.name, server.program, GIB)
        server.program.ask("reset")
        round_trip(host, server.name, fill(server.program, 1024), GIB)
        assert server.program.finish() == 0
