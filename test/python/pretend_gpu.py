"""Takes PyTorch tensors down the path for CUDA, with no GPU."""

import ctypes
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import torch

from convopt import _device, _library, _plans, _torch

GPU = torch.device("cuda", 1)
STREAM = 0x5EED


class OnGpu(torch.Tensor):
    device = GPU


class PretendGpu:
    """The emulator's memory is the host's, so tensors can lie in it as they would on a GPU."""

    def __init__(self, allocations):
        self.emulator, self.allocations = _device.open_device("emulator"), allocations
        self.launches = []

    def empty(self, count, dtype, device):
        assert device == GPU
        size = max(count, 1) * dtype.itemsize
        address = self.allocations.enter_context(self.emulator.allocate(size))
        memory = torch.frombuffer((ctypes.c_char * size).from_address(address), dtype=dtype)
        return memory[:count].as_subclass(OnGpu)

    def empty_strided(self, shape, strides, dtype, device):
        span = 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
        return self.empty(max(span, 0), dtype, device).as_strided(shape, strides).as_subclass(OnGpu)

    def holding(self, tensor):
        return self.empty_strided(tensor.shape, tensor.stride(), tensor.dtype, GPU).copy_(tensor)


@contextmanager
def pretending(monkeypatch):
    library = _library.library()
    launch = library.convoptModuleLaunch
    with ExitStack() as allocations:
        pretend = PretendGpu(allocations)

        def record(*parameters):
            pretend.launches.append(SimpleNamespace(tensors=parameters[4][:], stream=parameters[8]))
            launch(*parameters[:8], None)

        streams = {GPU: SimpleNamespace(cuda_stream=STREAM)}
        monkeypatch.setattr(library, "convoptModuleLaunch", record)
        for module in _torch, _plans:
            monkeypatch.setattr(module, "open_device", {"cuda:1": pretend.emulator}.__getitem__)
        monkeypatch.setattr(OnGpu, "clone", lambda own: pretend.holding(torch.clone(own)))
        monkeypatch.setattr(torch.cuda, "current_stream", streams.__getitem__)
        monkeypatch.setattr(torch, "empty", pretend.empty)
        monkeypatch.setattr(torch, "empty_strided", pretend.empty_strided)
        yield pretend
