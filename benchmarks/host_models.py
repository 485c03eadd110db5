"""Times whole models through torch.compile with CUDA graphs, in a process that has null GPUs."""

import json
import os
import sys
import timeit
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import thread_time
from types import FrameType
from typing import Any

import torch
from torch import nn
from torch._inductor.cudagraph_trees import CUDAGraphTreeManager

import convopt.backend  # noqa: F401

from . import networks, null_gpus
from .outcome import Record

_ROUNDS, _CALLS = 1000, 10
# To compile, to record the graph, and to replay it once.
_WARM_UP_CALLS = 3
# Each network, and its images' side.
_PUBLISHED = {
    name: (make, side)
    for name in ("resnet50", "vit_b16", "detector")
    for make, _, side in networks.NETWORKS[name][:1]
}
_TOYS = {f"{n} blocks": (partial(networks.resnet, [n], 8), 32) for n in (1, 4)}


def _count_work(call: Callable[[], object], parameters: int) -> Record:
    counts: Counter[str] = Counter()

    def count(frame: FrameType, event: str, _: object) -> None:
        counts["calls"] += event in {"call", "c_call"}
        if event == "call":
            code = frame.f_code
            counts["large_frames"] += code.co_nlocals + code.co_stacksize >= parameters
            if code is CUDAGraphTreeManager.run.__code__:
                counts["graph_inputs"] = len(frame.f_locals["new_inputs"])

    sys.setprofile(count)
    call()
    sys.setprofile(None)
    return dict(counts)


def _measure(make: Callable[[], nn.Module], side: int, packs: bool) -> Record:
    torch.compiler.reset()
    # PyTorch's kernels do nothing here, so the conversions come before the copies.
    form: dict[str, Any] = {"dtype": torch.float16, "memory_format": torch.channels_last}
    network, images = make().eval().to(**form).cuda(), torch.empty(1, 3, side, side, **form).cuda()
    options: dict[str, Any] = {"triton.cudagraphs": True, "pack_weights": packs}
    compiled = torch.compile(network, backend="convopt", fullgraph=True, options=options)
    call = partial(compiled, images)
    for _ in range(_WARM_UP_CALLS):
        call()
    driver = null_gpus.driver_record()
    driver.launches = 0
    seconds = min(timeit.repeat(call, timer=thread_time, repeat=_ROUNDS, number=_CALLS)) / _CALLS
    parameters = sum(tensor.dim() > 0 for tensor in network.state_dict().values())
    return _count_work(call, parameters) | {
        "packs": packs,
        "parameters": parameters,
        "seconds": seconds,
        "launches_outside_graph": driver.launches,
    }


@torch.no_grad()
def measure(folder: Path, takes_toys: bool) -> list[Record]:
    torch.set_num_threads(1)
    torch.cuda.set_device(null_gpus.GPUS.index("h100"))
    # To this driver, PTX is as good as a cubin.
    os.environ["CONVOPT_PTXAS"] = str(folder / "absent")
    null_gpus.skip_inductors_probes()
    return [
        {"network": name} | _measure(*network, packs)
        for name, network in (_TOYS if takes_toys else _PUBLISHED).items()
        for packs in (False, True)
    ]


if __name__ == "__main__":
    print(json.dumps(measure(Path(sys.argv[1]), takes_toys="toys" in sys.argv[2:])))
