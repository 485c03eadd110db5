"""The micro-benchmarks that calibrate the simulator. Their one run on a GPU must not be wasted."""

import re
from collections import Counter
from contextlib import closing
from dataclasses import replace

import pytest

import sass
from benchmarks import calibration, constants
from benchmarks.driver import DriverApi
from benchmarks.probes import PROBES, UNPROBED, ptx
from harness import EMULATOR, ROOT

TIMING = ROOT / "lib/Emulator/Timing"
HEADER = re.sub(r"//.*|\[\] = \{.*\}", "", (TIMING / "Gpu.h").read_text())
CAPABILITIES = {"a100": 80, "h100": 90}
# The figure of each of these also holds other constants.
INDIRECT = {
    *("launchSeconds", "BlockLatency", "BranchLatency", "MemoryQueueDepth", "StoreQueueDepth"),
    *("QueueingShare", "l2Bytes", "PollLatency", "ArriveLatency", "TmaLatency", "WgmmaLatency"),
    "FlushSeconds",
}
# The instruction that each step of a probe must still hold once ptxas is done with it.
OPCODES = {
    "mma": "HMMA",
    "wgmma.mma_async": "HGMMA",
    "fma.rn.f32": "FFMA",
    "fma.rn.f16x2": "HFMA2",
    "fma.rn.f64": "DFMA",
    "cvt.rn.f16x2": "F2FP",
    "lop3": "LOP3",
    "ex2": "MUFU",
    "bar": "BAR",
    "ld.global": "LDG",
    "st.global": "STG",
    "ld.volatile.shared": "LDS",
    "ld.volatile.shared::cluster": "LD",
    "st.volatile.shared": "STS",
    "mbarrier": "SYNCS",
    "cp.async.bulk": "UBLKCP",
}


def constant_of(name):
    return name.split()[0]


def probes_for(capability):
    return {name: probe for name, probe in PROBES.items() if constants.runs_on(probe, capability)}


def test_every_constant_has_a_probe_or_a_reason():
    declarations = re.findall(r"\b(?:double|float|unsigned|int) ([^;(){}]+);", HEADER)
    names = {name for each in declarations for name in re.findall(r"(?:^|,)\s*(\w+)", each)}
    probed = set(map(constant_of, PROBES))
    assert names == probed | UNPROBED.keys()
    assert not probed & UNPROBED.keys()


@pytest.mark.parametrize("gpu", CAPABILITIES)
def test_the_simulated_figure_is_the_constant(gpu):
    [row] = re.findall(rf'\.name = "{gpu}"[^}}]*', (TIMING / "Gpu.cpp").read_text())
    values = dict(re.findall(r"(\w+) = ([\d.e+-]+)", HEADER + row))
    figures, wanted = {}, {}
    for name, probe in probes_for(CAPABILITIES[gpu]).items():
        figure = constants.simulate(gpu, name)
        assert figure > 0, name
        if name not in INDIRECT:
            figures[name] = figure * {"GHz": 1e9, "TB/s": 1e12}.get(probe.unit, 1)
            wanted[name] = float(values[constant_of(name)])
    if "mmaPower = " in row:
        fall = wanted["boostHz"] - wanted["loadedHz (mma)"]
        wanted["loadedHz (mma)"] = wanted["boostHz"] - float(values["mmaPower"]) * fall
    assert figures == pytest.approx(wanted, rel=0.05)


@pytest.mark.parametrize("target", ["sm_75", "sm_90a"])
def test_no_probe_faults_on_the_emulator(target):
    prober = constants.Prober(on_gpu=False, target=target)
    with closing(prober.device):
        ran = {name for name in PROBES if prober.measure(name) == {}}
        assert ran == probes_for(prober.device.capability).keys()
    assert len(ran) == len(PROBES) if target == "sm_90a" else "mmaLatency" not in ran


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_89", "sm_90a"])
def test_ptxas_keeps_every_step_and_spills_nothing(tools, architecture):
    capability = int(architecture[3:5])
    probes = [probe.doubled() for probe in probes_for(capability).values()]
    texts = [ptx(probe, constants.target_of(capability), counts_cycles=True) for probe in probes]
    head, entry = texts[0].partition(".visible")[0], ".visible .entry probe"
    module = head + "".join(f"{entry}{n}{text.split(entry)[1]}" for n, text in enumerate(texts))
    source = tools.write(module, "probes.ptx")
    done = tools.attempt("ptxas", f"-arch={architecture}", source, "-o", "probes.cubin")
    assert (done.returncode, done.stderr) == (0, "")

    dump = tools.succeed("cuobjdump", "-sass", "probes.cubin")
    _, *parts = re.split(r"Function : probe(\d+)", dump)
    listings = dict(zip(map(int, parts[::2]), parts[1::2], strict=True))
    for number, probe in enumerate(probes):
        assert not sass.uses_local_memory(listings[number]), probe.what
        _, timed, _ = listings[number].split("SR_CLOCKLO")
        counts = Counter(opcode for _, opcode, _ in sass.instructions(timed))
        wanted = {
            opcode: probe.steps
            * len(re.findall(rf"(?<![.\w]){re.escape(name)}\b(?!::)", probe.step))
            for name, opcode in OPCODES.items()
        }
        assert any(wanted.values()) or not probe.step, probe.what
        assert Counter(wanted) <= counts, probe.what


def test_a_measurement_cancels_the_fixed_cycles(monkeypatch):
    class Clocked(DriverApi):
        """Each fma takes 7 cycles, and the rest of a kernel 1,000."""

        def loaded(self, kernel):
            cycles = 1000 + 7 * kernel.image.count(b"fma.") * PROBES["ArithmeticLatency"].trips
            image = kernel.image.replace(b"%clock64", b"0", 1).replace(b"%clock64", b"%d" % cycles)
            return super().loaded(replace(kernel, image=image))

    monkeypatch.setattr(constants, "DriverApi", lambda _: Clocked(EMULATOR))
    monkeypatch.setattr(constants, "_FLUSH_BYTES", 1024)
    prober = constants.Prober(on_gpu=True, target="sm_80")
    with closing(prober.device):
        assert prober.measure("ArithmeticLatency") == {"measured": 7}


@pytest.mark.parametrize(
    ("device", "target", "multiprocessors", "gpu"),
    [
        ("NVIDIA A100-SXM4-80GB", "sm_80", 108, "a100"),
        ("NVIDIA A100-SXM4-80GB MIG 1g.10gb", "sm_80", 14, None),
        ("NVIDIA H100 80GB HBM3", "sm_90a", 132, "h100"),
        ("NVIDIA H100 PCIe", "sm_90a", 114, None),
        ("NVIDIA H200", "sm_90a", 132, "h200"),
        ("NVIDIA GeForce RTX 4090", "sm_89", 128, "rtx4090"),
        ("NVIDIA L4", "sm_89", 58, None),
    ],
)
def test_only_a_like_gpu_is_simulated(device, target, multiprocessors, gpu):
    host = {"device": device, "target": target, "multiprocessors": multiprocessors}
    assert calibration.simulated_gpu(host) == gpu
