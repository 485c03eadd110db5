"""A PTX micro-benchmark for each of the simulator's constants, in lib/Emulator/Timing/Gpu.h.

All are one kernel: a loop around copies of a *step*. Each runs at two sizes, and only the
difference counts, which cancels the launch, the loop's own instructions and the cold start.
"""

import re
from dataclasses import dataclass, replace
from enum import StrEnum
from string import Template
from typing import Literal, Self

KIB, MIB = 1 << 10, 1 << 20
# More independent chains than any pipe needs to stay busy.
_CHAINS = 16
# Four warps for each of an SM's four schedulers.
_FULL, _WARPS_A_SCHEDULER = 512, 4


class Unit(StrEnum):
    CYCLES = "cycles"
    PER_CYCLE = "a cycle"
    NANOSECONDS = "ns"
    TERABYTES = "TB/s"
    GIGAHERTZ = "GHz"


@dataclass(frozen=True)
class Probe:
    """`step` may hold the placeholders of `_step`."""

    what: str
    step: str
    unit: Unit = Unit.CYCLES
    threads: int = 32
    # The instructions, bytes or requests that one step stands for.
    work: int = 1
    # The size, and which part of it doubles.
    steps: int = 32
    trips: int = 32
    waves: int = 1
    launches: int = 1
    doubles: Literal["steps", "trips", "waves", "launches"] = "steps"
    # It has a block on every SM in each wave, and not just one block.
    fills_gpu: bool = False
    # Each block has `span` bytes of global memory. Threads start `pitch` bytes apart, there and
    # in shared memory. In a ring, each word points to where its thread goes next.
    span: int = 8
    pitch: int = 4
    is_ring: bool = False
    # Ahead of the loop, and around the steps in each trip.
    setup: str = ""
    before: str = ""
    after: str = ""
    capability: int = 75
    # Its launches are programmatic dependent launches.
    is_dependent: bool = False
    # The blocks of a cluster.
    cluster: int = 1

    @property
    def stride(self) -> int:
        return self.threads * self.pitch

    @property
    def total_work(self) -> int:
        if self.doubles == "launches":
            return self.launches
        return self.work * self.steps * self.trips * self.waves

    def doubled(self) -> Self:
        return replace(self, **{self.doubles: 2 * getattr(self, self.doubles)})


_KERNEL = Template("""\
.version 8.0
.target $target
.address_size 64
.visible .entry probe(.param .u64 data, .param .u64 out, .param .u32 trips, .param .u32 span)
.maxntid $threads, 1, 1
{
.reg .pred %more, %first, %done;
.reg .b32 %thread, %block, %left, %span, %mask, %at, %seed, %a, %b, %s, %i, %phase, %x<96>;
.reg .b64 %base, %p, %start, %end, %d<16>;
ld.param.u64 %base, [data]; ld.param.u32 %left, [trips]; ld.param.u32 %span, [span];
cvta.to.global.u64 %base, %base;
mov.u32 %thread, %tid.x; mov.u32 %block, %ctaid.x;
mad.wide.u32 %base, %block, %span, %base;
sub.u32 %mask, %span, 1;
mul.lo.u32 %s, %thread, $pitch; and.b32 %at, %s, %mask;
cvt.u64.u32 %p, %at; add.u64 %p, %p, %base;
mad.lo.u32 %seed, %thread, 0x9e3779b9, %left;
$setup
bar.sync 0;
mov.u64 %start, $clock;
LOOP: .pragma "nounroll";
$body
sub.u32 %left, %left, 1; setp.ne.u32 %more, %left, 0; @%more bra LOOP;
bar.sync 0;
mov.u64 %end, $clock;
sub.u64 %end, %end, %start;
// Storing a sum of all results keeps ptxas from dropping them.
$sum
or.b32 %i, %thread, %block; setp.eq.u32 %first, %i, 0;
ld.param.u64 %base, [out]; cvta.to.global.u64 %base, %base;
@%first st.global.v2.u64 [%base], {%end, %p};
@%first st.global.u32 [%base+16], %seed;
ret;
}
""")


def _randomize(register: str, salt: int, seed: str = "%seed") -> str:
    """Two f16 between 0.5 and 1, of either sign. Zeros would draw too little power."""
    factor = 0x85EBCA6B * (2 * salt + 1) % 2**32
    return (
        f"mul.lo.u32 {register}, {seed}, {factor}; "
        f"and.b32 {register}, {register}, 0x83ff83ff; or.b32 {register}, {register}, 0x38003800;"
    )


def _vector(first: int, count: int) -> str:
    return "{" + ", ".join(f"%x{first + index}" for index in range(count)) + "}"


def _step(probe: Probe, number: int) -> str:
    """Steps take turns among chains of registers, so that none waits for the one before."""
    chain = number % _CHAINS
    return Template(probe.step).substitute(
        # This chain's register, and the next two chains'.
        {name: f"%x{(chain + ahead) % _CHAINS}" for ahead, name in enumerate("xyz")},
        d=f"%d{chain}",
        four=_vector(4 * chain, 4),
        use_four=" ".join(f"xor.b32 %a, %a, %x{4 * chain + index};" for index in range(4)),
        # An mma's operands, and where a wgmma's lie in their rows.
        operands=f"{_vector(64 + number % 4 * 4, 4)}, {_vector(80 + number % 3 * 2, 2)}",
        depth=number % 4 * 2,
        line=128 * number,
        stride=probe.stride,
    )


def ptx(probe: Probe, target: str, counts_cycles: bool) -> str:
    """The emulator has no cycle counter."""
    steps = [_step(probe, number) for number in range(probe.steps)]
    before = Template(probe.before).substitute(lines=128 * probe.steps)
    body = "\n".join([before, *steps, probe.after])
    narrow, wide = (sorted({*re.findall(pattern, body)}) for pattern in (r"%x\d+", r"%d\d+"))
    setup = [_randomize(name, salt) for salt, name in enumerate(["%a", "%b", *narrow])]
    setup += [f"mul.wide.u32 {name}, %seed, {3 + 2 * salt};" for salt, name in enumerate(wide)]
    sums = [f"xor.b32 %seed, %seed, {name};" for name in ["%a", "%b", *narrow]]
    sums += [f"xor.b64 %p, %p, {name};" for name in wide]
    return _KERNEL.substitute(
        target=target,
        threads=probe.threads,
        pitch=probe.pitch,
        clock="%clock64" if counts_cycles else "0",
        setup="\n".join([*setup, probe.setup]),
        body=body,
        sum="\n".join(sums),
    )


# Arithmetic.


def _interval(instruction: str, step: str, capability: int = 75) -> Probe:
    what = f"{instruction}, back to back on a scheduler"
    return Probe(what, step, threads=_FULL, work=_WARPS_A_SCHEDULER, capability=capability)


def _latency(instruction: str, step: str, capability: int = 75) -> Probe:
    """Its steps are those of one chain."""
    chain = Template(step).safe_substitute(x="%x0", d="%d0", four=_vector(0, 4))
    return Probe(f"{instruction} that needs the one before", chain, capability=capability)


def _clock(what: str, probe: Probe) -> Probe:
    """Each launch takes milliseconds."""
    return replace(probe, what=what, unit=Unit.GIGAHERTZ, fills_gpu=True, trips=16384)


_FMA = "fma.rn.f32 $x, $x, %a, %b;"
_DOUBLE = "fma.rn.f64 $d, $d, $d, $d;"
_EX2 = "ex2.approx.ftz.f32 $x, $x;"
_MMA = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 $four, $operands, $four;"

# Global memory.

_MOVE_ON = """
add.u32 %at, %at, $stride; and.b32 %at, %at, %mask; cvt.u64.u32 %p, %at; add.u64 %p, %p, %base;"""
# A register is used just before its next load, so every chain has a load in flight.
_LOAD_VECTOR = "$use_four ld.global.cg.v4.b32 $four, [%p];" + _MOVE_ON
_LOAD_WORD = "xor.b32 %a, %a, $x; ld.global.{}.b32 $x, [%p];" + _MOVE_ON
_STORE_VECTOR = "st.global.v4.b32 [%p], {%x0, %x1, %x2, %x3};" + _MOVE_ON


def _chase(where: str, cache: str, span: int) -> Probe:
    step = f"ld.global.{cache}.u64 %p, [%p];"
    return Probe(f"A pointer chase {where}", step, threads=1, span=span, pitch=128, is_ring=True)


def _stream(what: str, step: str, span: int = 64 * KIB) -> Probe:
    return Probe(what, step, Unit.PER_CYCLE, _FULL, work=16 * _FULL, span=span, pitch=16)


def _bandwidth(what: str, span: int, trips: int) -> Probe:
    probe = _stream(what, _LOAD_VECTOR, span)
    return replace(probe, unit=Unit.TERABYTES, trips=trips, fills_gpu=True)


# Shared memory. `%s` is a thread's place in 32 KiB of random numbers.

_TILE = f"""\
.shared .align 1024 .b8 tile[{32 * KIB}];
.reg .b32 %tile, %threads, %word;
mov.u32 %tile, tile; add.u32 %s, %s, %tile; mov.u32 %threads, %ntid.x; mov.u32 %i, %thread;
FILL: {_randomize("%b", 0, "%i")}
mad.lo.u32 %word, %i, 4, %tile; st.shared.b32 [%word], %b;
add.u32 %i, %i, %threads; setp.lt.u32 %more, %i, {8 * KIB}; @%more bra FILL;
bar.sync 0;"""
_STORE_SHARED = "st.volatile.shared.b32 [%s], %a;"


def _shared(what: str, step: str, setup: str = "") -> Probe:
    return Probe(what, step, setup=_TILE + setup)


def _burst(stores: Probe, count: int) -> Probe:
    """Arithmetic starts once the last store is queued, so a deeper queue hides more of it."""
    work = """
{ mov.u32 %i, 32;
WORK: .pragma "nounroll"; fma.rn.f32 %b, %b, %b, %b;
sub.u32 %i, %i, 1; setp.ne.u32 %done, %i, 0; @%done bra WORK; }"""
    what = f"{count} {stores.what}, and then a loop of 32 trips"
    return replace(stores, what=what, step=stores.step * count + work, steps=1)


# Hopper. One thread drives TMA and the mbarrier.

_MBARRIER = """
.shared .align 8 .b64 barrier;
mbarrier.init.shared.b64 [barrier], 1; fence.proxy.async; mov.u32 %phase, 0;"""
_POLL = """
{ POLL: mbarrier.try_wait.parity.shared.b64 %done, [barrier], %phase; @!%done bra POLL; }"""
_WAIT = _POLL + " xor.b32 %phase, %phase, 1;"
_ARRIVE = "mbarrier.arrive.shared.b64 _, [barrier];"
_EXPECT = "mbarrier.arrive.expect_tx.shared.b64 _, [barrier], {};"
_COPY = """
cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes
  [tile+$line], [%base], 128, [barrier];"""


def _async(what: str, step: str, before: str = "", after: str = "", setup: str = "") -> Probe:
    # Unless it is elected, ptxas puts a loop over the lanes around each copy.
    before, after = f"elect.sync _|%first, 1; @!%first bra IDLE; {before}", f"{after} IDLE:"
    probe = _shared(what, step, _MBARRIER + setup)
    return replace(
        probe, threads=1, steps=8, trips=256, span=128, before=before, after=after, capability=90
    )


# Rows of 128 bytes, swizzled, in groups that lie 1,024 bytes apart.
_DESCRIPTOR = 1 << 62 | 64 << 32 | 1 << 16
_MATRICES = f"""
.reg .b64 %matrix, %rows, %columns;
fence.proxy.async; and.b32 %i, %tile, 0x3ffff; shr.u32 %i, %i, 4;
cvt.u64.u32 %matrix, %i; or.b64 %matrix, %matrix, {_DESCRIPTOR:#x};"""
_WGMMA = f"""
add.u64 %rows, %matrix, $depth; add.u64 %columns, %rows, {8 * KIB // 16};
wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {_vector(0, 64)},
  %rows, %columns, 1, 1, 1, 0, 0;"""
_FENCE = "wgmma.fence.sync.aligned;"
_FINISH = "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
_PRODUCTS = replace(
    _shared("A column of wgmma m64n128k16, back to back", _WGMMA, _MATRICES),
    threads=128,
    work=128,
    before=_FENCE,
    after=_FINISH,
    capability=90,
)

# Distributed shared memory. `%s` moves to the same place in the cluster's next block.

_MEET = "barrier.cluster.arrive; barrier.cluster.wait;"
_NEXT_BLOCK = """
mov.u32 %i, %cluster_ctarank; mov.u32 %word, %cluster_nctarank; add.u32 %i, %i, 1;
rem.u32 %i, %i, %word;
// Each word holds its own address, as the cluster sees it.
mov.u32 %word, %cluster_ctarank; mapa.shared::cluster.u32 %word, %s, %word;
st.shared.b32 [%s], %word; mapa.shared::cluster.u32 %s, %s, %i;"""


def _remote(probe: Probe, cluster: int) -> Probe:
    """No block may exit while another reads it."""
    leave = f"setp.eq.u32 %done, %left, 1; @!%done bra STAY; {_MEET} STAY:"
    setup = _TILE + _NEXT_BLOCK + _MEET
    return replace(probe, setup=setup, after=leave, cluster=cluster, capability=90)


def _ring(cluster: int) -> Probe:
    what = f"Bytes that each of {cluster} blocks loads from the next"
    return _remote(
        _stream(what, "$use_four ld.volatile.shared::cluster.v4.b32 $four, [%s];"), cluster
    )


_EMPTY = Probe("", "", Unit.NANOSECONDS, steps=1, trips=1)

# By the constant's name. Brackets tell two probes of one constant apart.
PROBES = {
    "boostHz": _clock("The clock under a light load", _latency("", _FMA)),
    "loadedHz (mma)": _clock("The clock while mma never rests", _interval("", _MMA, 80)),
    "loadedHz (wgmma)": _clock(
        "The clock while wgmma never rests", replace(_PRODUCTS, threads=256)
    ),
    "launchSeconds": replace(
        _EMPTY, what="A launch of one idle warp", launches=8, doubles="launches"
    ),
    "FlushSeconds": replace(
        _EMPTY,
        what="A dependent launch of one warp, with a loop of 256 trips",
        setup="griddepcontrol.launch_dependents; griddepcontrol.wait;",
        step=_FMA,
        trips=256,
        launches=8,
        doubles="launches",
        capability=90,
        is_dependent=True,
    ),
    "BlockLatency": replace(
        _EMPTY,
        what="A wave of idle blocks, one on each SM",
        threads=128,
        waves=128,
        doubles="waves",
        fills_gpu=True,
    ),
    "fmaInterval": _interval("fma.f32", _FMA),
    "halfInterval": _interval("fma.f16x2", "fma.rn.f16x2 $x, $x, %a, %b;"),
    "doubleInterval": _interval("fma.f64", _DOUBLE),
    "packInterval": _interval("cvt.f16x2.f32", "cvt.rn.f16x2.f32 $x, $x, %a;", 80),
    "AluInterval": _interval("lop3", "lop3.b32 $x, $x, $y, $z, 0xe8;"),
    "MufuInterval": _interval("ex2", _EX2),
    "mmaInterval": _interval("mma m16n8k16", _MMA, 80),
    "ArithmeticLatency": _latency("fma.f32", _FMA),
    "DoubleLatency": _latency("fma.f64", _DOUBLE),
    "MufuLatency": _latency("ex2", _EX2),
    "mmaLatency": _latency("mma m16n8k16", _MMA, 80),
    "BranchLatency": Probe("A trip of a loop of one fma", _FMA, steps=1, doubles="trips"),
    "BarrierLatency": Probe("bar.sync among four warps", "bar.sync 0;", threads=128),
    "SharedLatency": _shared(
        "A pointer chase in shared memory",
        "ld.volatile.shared.b32 %s, [%s];",
        "st.shared.b32 [%s], %s;",
    ),
    "MemoryInterval": _shared("st.shared, back to back in one warp", _STORE_SHARED),
    "LineBytes": replace(
        _stream("Bytes of ld.shared.v4", "$use_four ld.volatile.shared.v4.b32 $four, [%s];"),
        setup=_TILE,
    ),
    "MemoryQueueDepth": _burst(
        replace(_shared("st.shared with 32-way conflicts", _STORE_SHARED), pitch=128), 8
    ),
    "StoreQueueDepth": _burst(Probe("st.global.v4", _STORE_VECTOR, pitch=16, span=64 * KIB), 64),
    "l1Latency": _chase("in L1", "ca", 4 * KIB),
    "l2Latency": replace(_chase("in L2", "cg", 32 * KIB), trips=256),
    "dramLatency": replace(_chase("in DRAM", "cg", 2 * MIB), pitch=1024),
    "QueueingShare": replace(
        _chase("in DRAM, by 1,024 threads on every SM", "cg", 2 * MIB),
        threads=1024,
        pitch=8,
        trips=4,
        fills_gpu=True,
    ),
    "TagsPerWavefront": replace(
        _stream("Lines that loads find in L1", _LOAD_WORD.format("ca"), 16 * KIB),
        work=_FULL,
        pitch=132,
    ),
    "RequestInterval": replace(
        _stream("One SM's request for a sector in L2", _LOAD_WORD.format("cg"), 256 * KIB),
        unit=Unit.CYCLES,
        work=_FULL,
        pitch=128,
    ),
    "PortLoadBytes": _stream("Bytes that one SM loads from L2", _LOAD_VECTOR),
    "PortStoreBytes": _stream("Bytes that one SM stores to L2", _STORE_VECTOR),
    "l2BytesPerSecond": _bandwidth("Each SM rereads 64 KiB", 64 * KIB, trips=32),
    "l2Bytes": replace(_bandwidth("Each SM rereads 256 KiB", 256 * KIB, trips=8), doubles="trips"),
    "dramBytesPerSecond": _bandwidth("Each SM reads 4 MiB once", 4 * MIB, trips=8),
    "PollLatency": _async("try_wait on a phase that is over", _POLL, setup=_ARRIVE),
    "ArriveLatency": _async("An arrival, and the wait for it", _ARRIVE + _WAIT),
    "TmaInterval": _async(
        "A bulk copy of 128 bytes, back to back", _COPY, _EXPECT.format("$lines"), _WAIT
    ),
    "TmaLatency": _async(
        "A bulk copy from L2, and the wait for it", _EXPECT.format(128) + _COPY + _WAIT
    ),
    "RemoteLatency": _remote(
        Probe(
            "A pointer chase in another block's shared memory",
            "ld.volatile.shared::cluster.b32 %s, [%s];",
            threads=1,
        ),
        2,
    ),
    "PairBytes": _ring(2),
    "ClusterBytes": _ring(4),
    "WgmmaColumnInterval": _PRODUCTS,
    "WgmmaLatency": replace(
        _PRODUCTS,
        what="wgmma m64n128k16, and the wait for it",
        step=_FENCE + _WGMMA + _FINISH,
        work=1,
        before="",
        after="",
    ),
}

# Why each of the other constants has none.
UNPROBED = {
    "l1AndSharedKiB": "NVIDIA documents it.",
    "ClusteredMultiprocessors": "It differs from chip to chip, and the driver reports it.",
    "mmaPower": "It follows from the two figures of loadedHz.",
    "mergedRequests": "It is worked back from whole kernels.",
    "NarrowCopyWavefronts": "It is worked back from whole kernels.",
    "PartialSectorBytes": "It is worked back from whole kernels.",
    "LonePartialSectorBytes": "It is worked back from whole kernels.",
    "MaxLoad": "It only keeps the queueing formula finite.",
    "DriftCycles": "It stands in for the SMs that are not simulated; only whole kernels show it.",
}
