"""Under torchrun: each worker asks for 2 GiB, and the first says how that went."""

import json
import subprocess

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
torch.zeros(1, device="cuda")
dist.barrier()
try:
    held = torch.empty(2 << 30, dtype=torch.uint8, device="cuda")
except torch.OutOfMemoryError:
    held = None
succeeded = torch.tensor(int(held is not None))
dist.all_reduce(succeeded)
if dist.get_rank() == 0:
    query = ["nvidia-smi", "--query-compute-apps=pid", "--format=csv,noheader"]
    listed = subprocess.check_output(query).split()
    print(json.dumps({"succeeded": succeeded.item(), "listed": len(listed)}))
dist.barrier()
dist.destroy_process_group()
