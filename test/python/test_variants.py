"""--dim=n=0:1:8 gives each part of a size's range kernels of its own."""

import json

import pytest

from test_library import LAYER

ROWS = """!a = tensor<?x512xf16>
!b = tensor<512x512xf16>
func.func @main(%a: !a {convopt.dims = ["m", ""]}, %w: !b {convopt.weight}) -> !a {
  %c = arith.constant dense<0.125> : tensor<512x4xf16>
  %d = arith.constant dense<0.5> : tensor<4x512xf16>
  %cd = convopt.matmul %c, %d : (tensor<512x4xf16>, tensor<4x512xf16>) -> !b
  %h = convopt.matmul %a, %w : (!a, !b) -> !a
  %y = convopt.matmul %h, %cd : (!a, !b) -> !a
  return %y : !a
}
func.func @other(%x: tensor<4xf32>) -> tensor<4xf32> { return %x : tensor<4xf32> }"""
IMAGES = """!x = tensor<?x8x?x5xf16>
!w = tensor<8x8x3x3xf16>
!y = tensor<?x8x?x3xf16>
func.func @main(%x: !x {convopt.dims = ["n", "", "h", ""]}, %w: !w {convopt.weight}) -> !y {
  %y = convopt.conv %x, %w : (!x, !w) -> !y
  return %y : !y
}"""


def runs(sizes):
    return [flag for size in sizes for flag in ("--then", f"--size={size}")][1:]


def test_each_size_gets_its_own_kernels_and_the_edges_are_right(tools):
    dim = "--dim=m=0:1:16:8192"
    program = tools.explain(ROWS, dim)
    main, other = program["functions"]
    assert (main["name"], other["name"], len(other["launches"])) == ("main", "other", 1)
    assert main["sizes"] == [{"name": "m", "min": 0, "max": 8192}]
    ranges = [(v["sizes"][0]["min"], v["sizes"][0]["max"]) for v in main["variants"]]
    assert ranges == [(0, 1), (2, 16), (17, 8192)]
    configs = {kernel["name"]: kernel["config"] for kernel in program["kernels"]}
    kernels = [[launch["kernel"] for launch in v["launches"]] for v in main["variants"]]
    assert configs[kernels[0][0]] != configs[kernels[2][0]]

    sizes = runs(f"m={m}" for m in (0, 1, 2, 16, 17))
    assert tools.check(ROWS, dim, *sizes).count("check passed") == 5
    counts = tools.succeed("conv-run", "input.mlir", "--stats=json", dim, *runs(["m=16", "m=17"]))
    launched = [[k["kernel"] for k in json.loads(line)["launches"]] for line in counts.splitlines()]
    assert launched == kernels[1:]


def test_variants_share_constants_and_packed_weights(tools):
    for mlir, name in ((ROWS, "m"), (LAYER, "n")):
        pins = "--config=split_k=1" + ",im2win=global,column_align=4" * (mlir == LAYER)
        one, three = (
            tools.explain(mlir, f"--dim={name}={dim}", pins) for dim in ("0:9", "0:1:4:9")
        )
        assert one["constant_bytes"] == three["constant_bytes"]
        assert len(one["setup"]) == len(three["setup"])
        first, second = (program["functions"][0]["prepare"] for program in (one, three))
        assert first["packed_bytes"] == second["packed_bytes"] > 0
        assert len(first["launches"]) == len(second["launches"])


def test_two_sizes_make_a_grid(tools):
    dims = "--dim=n=1:1:4,h=0:6:20"
    assert len(tools.explain(IMAGES, dims)["functions"][0]["variants"]) == 4
    sizes = runs(f"n={n},h={h}" for n in (1, 2) for h in (6, 7))
    assert tools.check(IMAGES, dims, *sizes).count("check passed") == 4
    for size, message in (
        ("n=5,h=9", "'n' is 5, but must be at most 4"),
        ("n=1,h=2", "at least 3"),
    ):
        assert message in tools.refuse("conv-run", "input.mlir", dims, f"--size={size}")


@pytest.mark.parametrize(
    ("dim", "message"),
    [
        ("n=1:8:4", "must rise"),
        ("n=1:4:4", "must rise"),
        ("n=1::4", "expected a bound"),
        ("q=1:2:4", "no '?' extent is named 'q'"),
        ("h=0:2:9", "is at most 2, but must be at least 3"),
        ("n=" + ":".join(map(str, range(66))), "the limit is 64"),
    ],
)
def test_refusals(tools, dim, message):
    assert message in tools.refuse("conv-compile", tools.write(IMAGES), f"--dim={dim}")


def linear(width=4096, before=""):
    a, b, c = (f"tensor<{shape}xf16>" for shape in ("?x64", f"64x{width}", f"?x{width}"))
    return f"""func.func @main(%a: {a} {{convopt.dims = ["m", ""]}}, %b: {b}) -> {c} {{
      {before}
      %c = convopt.matmul %a, %b : ({a}, {b}) -> {c}
      return %c : {c}
    }}"""


def tops(tools, text, *flags):
    """Of all variants but the last."""
    [main] = tools.explain(text, *flags)["functions"]
    return [variant["sizes"][0]["max"] for variant in main.get("variants", [])[:-1]]


@pytest.mark.parametrize(
    ("width", "cuts"), [(4096, [16, 256]), (100_000, [8]), (256, [256]), (8, [])]
)
def test_an_unbounded_size_is_cut_where_results_are_small(tools, width, cuts):
    assert tops(tools, linear(width=width)) == cuts


@pytest.mark.parametrize("flag", ["--dim=m=0:8192", "--config=tile_m=64"])
def test_a_bound_or_a_pinned_tile_gives_one_variant(tools, flag):
    assert tops(tools, linear(), flag) == []


@pytest.mark.parametrize(("test", "cuts"), [("sge", [256]), ("sle", [16])])
def test_no_variant_is_made_for_sizes_that_cannot_occur(tools, test, cuts):
    asserted = f"""%zero = arith.constant 0 : index
      %limit = arith.constant 100 : index
      %m = tensor.dim %a, %zero : tensor<?x64xf16>
      %holds = arith.cmpi {test}, %m, %limit : index
      cf.assert %holds, "out of range" """
    assert tops(tools, linear(before=asserted)) == cuts


@pytest.mark.parametrize("rows", [0, 1, 16, 17, 256, 257])
def test_default_variants_are_right_on_both_sides_of_each_cut(tools, rows):
    tools.check(linear(), "--target=sm_90a", f"--size=m={rows}")


def test_a_variant_is_named_for_its_size_and_its_top(tools):
    kernels = tools.explain(linear().replace('"m"', '"m2"'), "--dim=m2=0:16:4096")["kernels"]
    assert kernels[0]["name"] == "main_m2_to16_matmul"


def test_one_row_has_blocks_for_much_of_the_gpu(tools):
    [launch] = tools.stats(linear(), "--target=h100", "--size=m=1", "--blocks=0")
    assert launch["grid"][0] >= 64


DECODER = """!q = tensor<?x8x?x16xf16>
!k = tensor<?x2x?x16xf16>
func.func @main(%q: !q {convopt.dims = ["b", "", "l", ""]},
                %k: !k {convopt.dims = ["b", "", "s", ""]}) -> !q {
  %y = convopt.attention %q, %k, %k : (!q, !k, !k) -> !q
  return %y : !q
}"""


def test_unbounded_queries_get_a_variant_for_decoding(tools):
    [main] = tools.explain(DECODER)["functions"]
    assert [size["max"] for size in main["variants"][0]["sizes"]].count(16) == 1
    assert len(main["variants"]) == 2


@pytest.mark.parametrize("queries", [1, 16, 17])
def test_decoding_and_prefill_are_right_at_their_cut(tools, queries):
    tools.check(DECODER, "--target=sm_90a", f"--size=b=2,l={queries},s=70")


PRODUCT = """!m = tensor<?x?xf16>
func.func @main(%a: !m {convopt.dims = ["m", "k"]}, %b: !m {convopt.dims = ["j", "n"]}) -> !m {
  %c = convopt.matmul %a, %b : (!m, !m) -> !m
  return %c : !m
}"""


def promising(multiples):
    return PRODUCT.replace("-> !m {", f"-> !m attributes {{convopt.multiples = {multiples}}} {{")


def test_aligned_lines_of_a_product_get_kernels_that_pack_nothing(tools):
    [main] = tools.explain(PRODUCT, "--target=h100")["functions"]
    aligned, general = main["variants"]
    assert [size.get("multiple") for size in aligned["sizes"]] == [None, 8, 8]
    assert not any("multiple" in size for size in general["sizes"])
    [launch] = aligned["launches"]
    assert len(launch["tensor_maps"]) == 3

    sizes = runs(["m=5,k=72,n=40", "m=5,k=71,n=40", "m=5,k=72,n=41", "m=5,k=0,n=8", "m=5,k=0,n=3"])
    assert tools.check(PRODUCT, "--target=h100", *sizes).count("check passed") == 5
    counts = tools.succeed("conv-run", "input.mlir", "--target=h100", "--stats=json", *sizes)
    last = [json.loads(line)["launches"][-1]["kernel"] for line in counts.splitlines()]
    assert [name == launch["kernel"] for name in last] == [True, False, False, True, False]


def test_a_promised_multiple_leaves_one_variant_and_is_checked(tools):
    mlir = promising("{j = 8, n = 16}")
    assert "variants" not in tools.explain(mlir)["functions"][0]
    assert "check passed" in tools.check(mlir, "--size=m=3,k=24,n=32")
    error = tools.refuse("conv-run", "input.mlir", "--size=m=3,k=24,n=40")
    assert "'n' modulo 16 is 8" in error


@pytest.mark.parametrize(
    ("multiples", "flags", "cause"),
    [
        ("{n = 0}", [], "must be like {w = 8}, with values from 1 to 1024"),
        ("[8]", [], "must be like {w = 8}"),
        ("{q = 8}", [], "has 'q', but no '?' extent has that name"),
        ("{n = 8}", ["--dim=n=9:15"], "no multiple of 8 lies from 9 to 15"),
    ],
)
def test_a_bad_multiple_is_named(tools, multiples, flags, cause):
    mlir = tools.write(promising(multiples))
    assert cause in tools.refuse("conv-compile", mlir, "--explain", *flags)
