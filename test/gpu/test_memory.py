"""The memory limit holds on every route, for all of a container's processes together."""

import pynvml
import pytest
from harness import CARD, GIB, MIB, OUT_OF_MEMORY, PROGRAMS, Peak, ask_all, until
from memory_routes import DEVICE_ROUTES

VULKAN_OUT_OF_MEMORY = -2

# What a full card answers, if not OUT_OF_MEMORY.
OTHER_ERRORS = {"heap": 701}


def assert_agrees_with_driver(container):
    status = container.status()
    assert abs(status["usedBytes"] - status["managedBytes"] - container.driver_bytes()) <= MIB
    return status


@pytest.mark.parametrize("route", DEVICE_ROUTES)
def test_six_gib_do_not_fit_in_two(host, route):
    container = host.start(memory="2g")
    with Peak(container.driver_bytes) as peak:
        program = container.program("routes")
        answer = program.ask("take", route, 6144)
    status = assert_agrees_with_driver(container)
    print(f"{route}: error {answer['status']}, driver's peak {peak.value // MIB} MiB")
    assert 0 < peak.value <= 2 * GIB - status["managedBytes"]
    assert status["refusals"] > 0
    assert program.stderr() == ""
    assert answer["status"] == OTHER_ERRORS.get(route, OUT_OF_MEMORY)


@pytest.mark.alone
def test_a_card_that_is_really_full_gives_the_same_errors(host):
    container = host.start()
    filler = container.program("routes")
    assert filler.ask("take", "block", (filler.ask("info")["free"] - 2 * GIB) // MIB)["status"] == 0
    for route in DEVICE_ROUTES:
        program = container.program("routes")
        assert program.ask("take", route, 6144)["status"] == OTHER_ERRORS.get(route, OUT_OF_MEMORY)
        program.finish()


@pytest.mark.skipif(not (PROGRAMS / "vulkan").exists(), reason="built without Vulkan's headers")
@pytest.mark.parametrize("cap", [{}, {"compute": 30}], ids=["memory", "capped"])
def test_vulkan(host, cap):
    container = host.start(memory="2g", **cap)
    with Peak(container.driver_bytes) as peak:
        program = container.program("vulkan")
        assert program.read() == {"status": VULKAN_OUT_OF_MEMORY, "total": 2 * GIB}
    print(f"vulkan: driver's peak {peak.value // MIB} MiB")
    assert GIB < peak.value <= 2 * GIB
    assert_agrees_with_driver(container)
    assert program.finish() == 0


def test_managed_memory_is_charged_until_it_is_freed(host):
    program = host.start(memory="2g").program("routes")
    program.ask("take", "managed", 256)
    before = program.ask("free")["free"]
    assert program.ask("take", "managed", 1024)["free"] == before - GIB
    assert program.ask("free")["free"] == before
    assert program.ask("info")["pageable"] == 0


def test_managed_memory_over_the_limit_is_granted(host):
    container = host.start(memory="2g")
    program = container.program("routes")
    answer = program.ask("take", "managed", 3072)
    assert answer["status"] == 0
    status = assert_agrees_with_driver(container)
    assert 1700 * MIB < status["usedBytes"] < 1800 * MIB
    assert status["refusals"] == 0
    assert program.ask("take", "block", 200)["status"] == 0


def test_a_context_that_does_not_fit_is_an_ordinary_error(host):
    assert host.start(memory="256m").program("routes").ask("info")["status"] == OUT_OF_MEMORY


@pytest.mark.parametrize(
    "prefix",
    [
        ["env", "-i"],
        ["env", "GPUSLICE_MEMORY=60g", "CUDA_DEVICE_MEMORY_LIMIT=60g", "LD_PRELOAD=libm.so.6"],
        ["env", "LD_LIBRARY_PATH=/tmp", "CUDA_VISIBLE_DEVICES=" + pynvml.nvmlDeviceGetUUID(CARD)],
    ],
    ids=["empty", "larger-limit", "own-paths"],
)
def test_the_environment_changes_nothing(host, prefix):
    container = host.start(memory="3g")
    first = container.program("routes")
    assert first.ask("take", "block", 1024)["status"] == 0
    answer = container.spawn(*prefix, "/programs/routes").ask("take", "block", 1536)
    assert (answer["status"], answer["total"]) == (OUT_OF_MEMORY, 3 * GIB)


def test_one_of_several_at_the_same_instant_wins(host):
    container = host.start(memory="8g")
    programs = [container.program("routes") for _ in range(4)]
    ask_all(programs, "info")
    wanted_mib = programs[0].ask("info")["free"] * 6 // 10 // MIB
    for _ in range(20):
        statuses = [answer["status"] for answer in ask_all(programs, "take", "block", wanted_mib)]
        assert sorted(statuses) == [0] + [OUT_OF_MEMORY] * 3
        ask_all(programs, "free")


def test_a_killed_process_gives_its_memory_back(host):
    container = host.start(memory="4g")
    holder, other = container.program("routes"), container.program("routes")
    pid = holder.ask("take", "block", 2560)["pid"]
    assert other.ask("take", "block", 2560)["status"] == OUT_OF_MEMORY
    container.kill(pid)
    holder.process.wait()
    assert other.ask("take", "block", 2560)["status"] == 0


def test_a_forked_worker_keeps_its_dead_parents_memory_charged(host):
    container = host.start(memory="4g")
    parent = container.spawn("sh", "-c", "/programs/routes; sleep infinity")
    parent.ask("take", "block", 2048)
    pid = parent.ask("fork")["pid"]
    worker = container.output("cat", f"/proc/{pid}/task/{pid}/children").strip()
    container.kill(pid)
    until("its exit", lambda: container.status()["processes"][0]["hostPid"] is None)
    assert container.status()["usedBytes"] > 2 * GIB
    container.kill(worker)
    until("the memory", lambda: container.status()["usedBytes"] == 0)


def test_use_returns_to_where_it_began(host):
    container = host.start(memory="2g")
    program = container.program("routes")
    before = program.ask("info")["free"]
    churned = program.ask("churn", 5000)
    assert (churned["status"], churned["free"]) == (0, before)
    assert program.ask("info") == churned
    assert_agrees_with_driver(container)


def test_pinned_host_memory_is_not_charged(host):
    container = host.start(memory="1g")
    program = container.program("routes")
    assert program.ask("take", "pinned", 2048)["status"] == 0
    assert assert_agrees_with_driver(container)["usedBytes"] < GIB


def test_two_hundred_processes(host):
    container = host.start(memory="2g")
    program = container.program("direct", 2, 200)
    assert program.read()["status"] == 0
    status = container.status()
    assert (len(status["processes"]), status["usedBytes"]) == (200, 400 * MIB)


def test_a_read_only_container_with_mixed_users(host):
    def lock_down(config):
        config["root"]["readonly"] = True
        config["process"]["user"] = {"uid": 1000, "gid": 1000}

    container = host.start(memory="3g", edit=lock_down)
    first = container.program("routes")
    second = container.spawn("/programs/routes", flags=["--user=1001"])
    assert first.ask("take", "block", 1536)["status"] == 0
    assert second.ask("take", "block", 1536)["status"] == OUT_OF_MEMORY


def test_the_limit_holds_for_a_library_opened_with_deepbind(host):
    total, status = host.start(memory="2g").python("""
import ctypes as c, os
cuda = c.CDLL("libcuda.so.1", os.RTLD_DEEPBIND)
context, total, block = c.c_void_p(), c.c_size_t(), c.c_void_p()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0) == 0
cuda.cuCtxSetCurrent(context)
cuda.cuDeviceTotalMem_v2(c.byref(total), 0)
print([total.value, cuda.cuMemAlloc_v2(c.byref(block), c.c_size_t(3 << 30))])
""")
    assert (total, status) == (2 * GIB, OUT_OF_MEMORY)
