"""The emulator can fail: each small break in one of our kernels is caught.

A mutant differs from the kernel in one line. While they use shared memory, these kernels have no
barrier, commit or wait to spare, and every access matters. So every mutant is really wrong.
"""

import re
from dataclasses import replace

import numpy as np
import pytest

import layers
from benchmarks.driver import DriverError, Kernel
from programs import Attention, Conv, Matmul

# A result tile is staged where the ring was. This one covers the slots that are used last, and so
# needs the wait and the barrier after the loop.
IMAGE, OUTPUTS = (1, 12, 12, 32), 64

COMMON = "im2win=off,pack_filter=0,tile_m=64,tile_n=64,warps_m=2,warps_n=2,split_k=1"
KERNELS = {
    "mma": ("sm_80", "f16", "tile_k=32,stages=3,prefetch=1,unroll=1"),
    "mma-unrolled": ("sm_80", "f16", "tile_k=16,stages=4,prefetch=0,unroll=2"),
    "sliced-k": ("sm_80", "f16", "tile_k=32,stages=3,prefetch=0,unroll=1,warps_k=2"),
    "fma": ("sm_80", "f32", "tile_k=8,stages=2,unroll=1"),
    "no-cp.async": ("sm_75", "f16", "tile_k=32,stages=2,unroll=1"),
}


def shifted(match):
    """Moves an address by 16 bytes, which keeps it aligned."""
    return f"{match['before']}+{int(match['offset'] or 0) + 16}]"


ADDRESS = r"\[%\w+)(\+(?P<offset>-?\d+))?\]"
SYNCHRONISATION = {
    "drop a barrier": (r"bar(rier)?\.sync.*;", ""),
    "drop a commit": (r"cp\.async\.commit_group;", ""),
    "drop a wait": (r"cp\.async\.wait_group.*;", ""),
    "raise a wait count": (r"(wait_group\s+)(\d+)", lambda m: f"{m[1]}{int(m[2]) + 1}"),
}
ADDRESSES = {
    "shift an address": (rf"(?P<before>\.(shared|global)\b[^\[\n]*{ADDRESS}", shifted),
    "shift a copy's source": (rf"(?P<before>cp\.async.*\], {ADDRESS}", shifted),
}


def mutants(ptx, mutations):
    # Past the last loop and the last shared access, synchronisation guards nothing.
    guarded = max(ptx.rfind("bra"), ptx.rfind(".shared"))
    for name, (pattern, replacement) in mutations.items():
        for match in re.finditer(pattern, ptx[:guarded] if name in SYNCHRONISATION else ptx):
            line = ptx.count("\n", 0, match.start()) + 1
            changed = replacement(match) if replacement else ""
            text = ptx[: match.start()] + changed + ptx[match.end() :]
            yield f"{name} at line {line}: {match[0]}", text


class Subject:
    """One compiled convolution, and inputs for which its answer is exact."""

    def __init__(self, tools, driver, target, dtype, pins):
        mlir = layers.conv("x".join(map(str, IMAGE)), dtype, OUTPUTS)
        flags = f"--target={target}", f"--config={COMMON},{pins}"
        explanation = tools.explain(mlir, *flags)
        [kernel], [launch] = explanation["kernels"], explanation["functions"][0]["launches"]
        self.kernel = Kernel(b"", kernel["name"], kernel["threads"], kernel["shared_bytes"])
        self.ptx, self.grid, self.driver = tools.ptx(mlir, *flags), [launch["blocks"]], driver
        element = {"f16": np.float16, "f32": np.float32}[dtype]
        self.inputs = [array.astype(element) for array in layers.operands(IMAGE, OUTPUTS)]
        self.answer = layers.answer(*self.inputs).astype(element)
        driver.play(target)

    def outcome(self, ptx):
        """The emulator's report, "wrong" or "right"."""
        result = np.full(self.answer.shape, np.nan, self.answer.dtype)
        kernel = replace(self.kernel, image=ptx.encode())
        try:
            self.driver.run(kernel, self.grid, *map(np.copy, self.inputs), result)
        except DriverError as error:
            return str(error)
        return "right" if np.array_equal(result, self.answer) else "wrong"

    def escapes(self, mutations, caught):
        """The mutants whose outcome does not match the pattern `caught`."""
        assert self.outcome(self.ptx) == "right"
        outcomes = {name: self.outcome(ptx) for name, ptx in mutants(self.ptx, mutations)}
        assert len(outcomes) >= 3
        return {name: text for name, text in outcomes.items() if not re.search(caught, text)}


@pytest.fixture(params=KERNELS)
def subject(request, tools, driver):
    return Subject(tools, driver, *KERNELS[request.param])


PLACE = r"kernel '\w+', PTX line \d+, block \(.*\), thread \(.*\): "


def test_broken_synchronisation_is_reported(subject):
    """A wrong answer would not do: a race may give the right one."""
    reports = "shared memory race|uninitialised shared memory|copy in flight"
    assert subject.escapes(SYNCHRONISATION, f"{PLACE}({reports})") == {}


def test_shifted_address_is_reported_or_gives_a_wrong_answer(subject):
    assert subject.escapes(ADDRESSES, f"{PLACE}|^wrong$") == {}


HOPPER = (
    "atom=wgmma,tile_m=128,tile_n=64,tile_k=64,warps_m=8,stages=3,prefetch=1,unroll=1,split_k=1"
)
FLOAT16, SWIZZLE_128B = 6, 3
HOPPER_MUTATIONS = {
    "wrong parity": (1, r"(try_wait\.parity\S+ done, \[%\w+\], )%\w+", r"\g<1>0"),
    "too few bytes": (1, r"(expect_tx.*, )24576", r"\g<1>16384"),
    "too many bytes": (1, r"(expect_tx.*, )24576", r"\g<1>32768"),
    "early release": (1, r"(wgmma\.wait_group\S+ )1", r"\g<1>2"),
    "no wgmma fence": (1, r"wgmma\.fence\S+", ""),
    "no proxy fence": (0, r"fence\.proxy\.async\S+", ""),
}


@pytest.mark.parametrize("name", HOPPER_MUTATIONS)
def test_broken_ring_on_hopper_is_reported(tools, driver, name):
    producer, pattern, replacement = HOPPER_MUTATIONS[name]
    matmul = Matmul(128, 64, 512, transpose_b=True)
    roles = f"producer={producer},persistent=0,cluster=1"
    flags = "--target=sm_90a", f"--config={HOPPER},{roles}"
    [described] = tools.explain(matmul.mlir(), *flags)["kernels"]
    a, b = (array.astype(np.float16) for array in matmul.inputs(np.random.default_rng(0)))
    driver.play("sm_90a")

    def run(ptx):
        kernel = Kernel(
            ptx.encode(), "main_matmul", described["threads"], described["shared_bytes"]
        )
        result = np.full((128, 64), np.nan, np.float16)
        with driver.resident(a, b, result) as addresses:
            maps = [
                driver.tiled_map(address, array, (rows, 64), FLOAT16, SWIZZLE_128B)
                for address, array, rows in zip(
                    addresses, (a, b, result), (128, 64, 64), strict=True
                )
            ]
            driver.run(kernel, [1], *addresses, *maps * producer)
        return result

    ptx = tools.ptx(matmul.mlir(), *flags)
    np.testing.assert_array_equal(run(ptx), matmul.answer(a, b))
    mutant, changes = re.subn(pattern, replacement, ptx)
    assert changes
    with pytest.raises(DriverError, match=r"kernel 'main_matmul'"):
        run(mutant)


RING_STEP = r"mbarrier\.try_wait.*\n.*|@%\w+ mbarrier\.arrive.*"


def halo_kernel(tools, driver, pins, has_prologue=False):
    """The PTX of a kernel that is right, and what runs any such PTX.

    One block takes five patches, so both slots of the halo are used again. The filter's ring
    is longer than a patch's four steps, or it would hold the producer back by itself."""
    conv = Conv(1, 64, 16, (41, 9), (2, 2), result_dtype="f32")
    mlir = conv.mlir()
    if has_prologue:
        negated = "%x = arith.negf %in0 : tensor<1x41x9x64xf16>\n  %out = convopt.conv %x"
        mlir = mlir.replace("%out = convopt.conv %in0", negated)
    patch = "im2win=shared,halo=64,patch_h=8,patch_w=8,tile_m=64,tile_n=16,tile_k=64,split_k=1"
    flags = "--target=sm_90a", f"--config={patch},producer=1,persistent=1,stages=6,{pins}"
    [described] = tools.explain(mlir, *flags)["kernels"]
    x, w = (array.astype(np.float16) for array in conv.inputs(np.random.default_rng(0)))
    driver.play("sm_90a")

    def run(ptx):
        kernel = Kernel(ptx.encode(), "main_conv", described["threads"], described["shared_bytes"])
        result = np.full((1, 40, 8, 16), np.nan, np.float32)
        with driver.resident(x, w, result) as addresses:
            halo = driver.tiled_map(addresses[0], x, (1, 9, 9, 72), FLOAT16, 0)
            taps = driver.tiled_map(
                addresses[1], w.reshape(16, -1), (16, 64), FLOAT16, SWIZZLE_128B
            )
            driver.run(kernel, [1], *addresses, *((taps, halo) if has_prologue else (halo, taps)))
        return result

    ptx = tools.ptx(mlir, *flags)
    np.testing.assert_array_equal(run(ptx), conv.answer(-x if has_prologue else x, w))
    return ptx, run


def test_broken_prologue_ring_is_reported(tools, driver):
    ptx, run = halo_kernel(tools, driver, "unroll=1,prologue=1", has_prologue=True)
    # The halo's three waits and two arrivals, and the filter's two and one.
    steps = list(re.finditer(RING_STEP, ptx))
    assert len(steps) == 8
    for step in steps:
        with pytest.raises(DriverError, match=r"kernel 'main_conv'"):
            run(ptx[: step.start()] + ptx[step.end() :])


@pytest.mark.parametrize("unroll", [1, 4])
def test_broken_halo_ring_is_reported(tools, driver, unroll):
    ptx, run = halo_kernel(tools, driver, f"unroll={unroll}")
    # Each role's wait on each ring, and each ring's release.
    steps = list(re.finditer(RING_STEP, ptx))
    assert len(steps) == 3 + 3 * unroll
    # Unrolled, the wait for a product lies behind the next step's gather. The halo's ring also
    # orders what the third one does.
    waits = list(re.finditer(r"wgmma\.wait_group\S+ 0;", ptx))
    assert len(waits) == unroll
    steps += waits[:2] + waits[3:]
    mutants = [ptx[: step.start()] + ptx[step.end() :] for step in steps]
    for mutant in *mutants, ptx.replace(", 11664;", ", 12960;"):
        with pytest.raises(DriverError, match=r"kernel 'main_conv'"):
            run(mutant)


def test_broken_turns_and_mask_ring_are_reported(tools, driver):
    """Each ring has one slot. One block takes two tiles, so even the queries' is used again."""
    shape = (1, 1, 256, 192)
    attention = Attention(1, (1, 1), (256, 192), (64, 64), mask="f16", mask_shape=shape)
    tile = "tile_m=128,tile_n=64,warps_m=8,stages=1,prefetch=0,split_k=1,stage_mask=1"
    flags = "--target=sm_90a", f"--config={tile},producer=1,persistent=1,cluster=1,turns=2"
    [described] = tools.explain(attention.mlir(), *flags)["kernels"]
    inputs = attention.inputs(np.random.default_rng(0))
    q, k, v, mask = (array[0, 0].astype(np.float16) for array in inputs)
    driver.play("sm_90a")

    def run(ptx):
        threads, shared = described["threads"], described["shared_bytes"]
        result = np.full((256, 64), np.nan, np.float16)
        arrays = q, k, v, mask, result
        with driver.resident(*arrays) as addresses:
            maps = [
                driver.tiled_map(addresses[at], arrays[at], (rows, 64), FLOAT16, SWIZZLE_128B)
                for at, rows in ((0, 128), (1, 64), (3, 128), (2, 64), (4, 64))
            ]
            kernel = Kernel(ptx.encode(), "main_attention", threads, shared)
            driver.run(kernel, [1], *addresses, *maps)
        return result

    ptx = tools.ptx(attention.mlir(), *flags)
    attention.check(run(ptx)[None, None], *inputs)
    # Each role's wait on each of four rings, each ring's release, and two passings of the turn.
    # A wait that is repeated only ends a basic block.
    steps = {}
    for step in re.finditer(rf"{RING_STEP}|bar\.arrive.*", ptx):
        steps.setdefault(step[0], step)
    assert len(steps) == 4 * 3 + 2
    # The producer's third wait is for the mask's slot, which is released before that of K.
    del steps[list(steps)[2]]
    for step in steps.values():
        with pytest.raises(DriverError, match=r"kernel 'main_attention'"):
            run(ptx[: step.start()] + ptx[step.end() :])
