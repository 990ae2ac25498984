"""Inside, the card is as big as the slice, and only the slice's processes are on it."""

import pynvml
import pytest
from harness import CARD, GIB, MIB, ask_all

NVML = """
import json, pynvml as n
n.nvmlInit()
gpu = n.nvmlDeviceGetHandleByIndex(0)
v1, v2 = n.nvmlDeviceGetMemoryInfo(gpu), n.nvmlDeviceGetMemoryInfo(gpu, n.nvmlMemory_v2)
print(json.dumps({
    "v1": [v1.total, v1.used, v1.free],
    "v2": [v2.total, v2.used, v2.free, v2.reserved],
    "processes": {p.pid: p.usedGpuMemory for p in n.nvmlDeviceGetComputeRunningProcesses(gpu)},
    "sampled": sorted(p.pid for p in n.nvmlDeviceGetProcessUtilization(gpu, 0)),
}))
"""


def smi(container, query):
    rows = container.output("nvidia-smi", query, "--format=csv,noheader,nounits").splitlines()
    return [row.split(", ") for row in rows]


def test_every_interface_shows_the_slice(host):
    container, neighbour = host.start(memory="8g"), host.start(memory="4g")
    programs = [container.program("routes"), container.program("routes")]
    stranger = neighbour.program("routes")
    pids = sorted(answer["pid"] for answer in ask_all(programs, "take", "block", 1024))
    before = programs[0].ask("info")
    stranger.ask("take", "block", 2048)
    assert programs[0].ask("info") == before

    used = container.driver_bytes()
    free = 8 * GIB - used
    assert (before["total"], before["property"], before["free"]) == (8 * GIB, 8 * GIB, free)
    assert container.python(NVML) == {
        "v1": [8 * GIB, used, free],
        "v2": [8 * GIB, used, free, 0],
        "processes": {str(pid): used // 2 for pid in pids},
        "sampled": pids,
    }
    memory = smi(container, "--query-gpu=memory.total,memory.used,memory.free")
    assert memory == [["8192", str(used // MIB), str(free // MIB)]]
    listed = smi(container, "--query-compute-apps=pid,name,used_memory")
    assert sorted(listed, key=lambda row: int(row[0])) == [
        [str(pid), "/programs/routes", str(used // 2 // MIB)] for pid in pids
    ]
    table = container.output("nvidia-smi")
    print(table)
    assert "8192MiB" in table
    assert table.count("/programs/routes") == 2


def test_a_container_with_no_request_sees_the_whole_card(host):
    usable = pynvml.nvmlDeviceGetMemoryInfo(CARD, pynvml.nvmlMemory_v2)
    container = host.start()
    assert container.program("routes").ask("info")["total"] == usable.total - usable.reserved
    assert "gpuslice/" not in container.output("cat", "/proc/self/maps")
    assert host.slices() == {}


def test_the_nominal_size_is_the_usable_card(host):
    card = pynvml.nvmlDeviceGetMemoryInfo(CARD, pynvml.nvmlMemory_v2)
    container = host.start(memory=f"{card.total // MIB}m")
    assert 0 <= card.total - card.reserved - container.program("routes").ask("info")["total"] < MIB
    with pytest.raises(RuntimeError, match=container.name):
        host.start(memory="1g")
