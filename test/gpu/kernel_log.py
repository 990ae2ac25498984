"""What NVIDIA's driver writes to the kernel's log. An Xid is its report of a fault on a GPU."""

import subprocess
from functools import cache


def driver_messages():
    result = subprocess.run(
        ["dmesg"], capture_output=True, text=True, errors="replace", timeout=10, check=False
    )
    if result.returncode:
        print(f"An Xid would go unnoticed: {result.stderr}")
    return [line for line in result.stdout.splitlines() if "NVRM" in line]


@cache
def earlier_messages():
    """Those that were there at the first call."""
    return set(driver_messages())


def new_messages():
    earlier = earlier_messages()
    return [line for line in driver_messages() if line not in earlier]


def stop_at_xid():
    """Once it has raised it always does, so that no more work goes to a card that has had a fault."""
    if xids := [line for line in new_messages() if "Xid" in line]:
        raise RuntimeError(f"the driver has reported a fault on the GPU: {xids[0]}")
