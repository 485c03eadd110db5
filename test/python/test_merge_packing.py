"""Packing kernels that share a launch; the attributes `convopt.merge_packing` and `.bounds`."""

import json

import pytest

from programs import Conv

PINS = "--config=im2win=off,pack_input=0,pack_filter=1,split_k=1"


def network(filters, batch="1", attributes="convopt.merge_packing"):
    """A chain of convolutions, from each filter's taps and the function to apply to it, if any."""
    image = f"tensor<{batch}x6x6x8xf32>"
    arguments, lines = [f'%x0: {image} {{convopt.dims = ["n", "", "", ""]}}'], []
    for i, (taps, function) in enumerate(filters):
        name, kind = f"%w{i}", f"tensor<8x8x{taps}x{taps}xf32>"
        arguments.append(f"{name}: {kind}")
        if function:
            lines.append(f"%v{i} = math.{function} {name} : {kind}")
            name = f"%v{i}"
        lines.append(
            f'%x{i + 1} = convopt.conv %x{i}, {name} {{layout = "nhwc", filter_layout = "oihw", '
            f"pads = {[taps // 2] * 4}}} : ({image}, {kind}) -> {image}"
        )
    body = "\n".join([*lines, f"return %x{len(filters)} : {image}"])
    signature = f"({', '.join(arguments)}) -> {image} attributes {{{attributes}}}"
    return f"func.func @main{signature} {{\n{body}\n}}"


def packing_launches(tools, text, *flags):
    [function] = tools.explain(text, PINS, *flags)["functions"]
    return sum("conv" not in launch["kernel"] for launch in function["launches"])


@pytest.mark.parametrize("target", ["sm_75", "sm_90a"])
def test_filters_of_any_size_are_one_launch(tools, target):
    filters = [(taps, None) for taps in (3, 7, 3, 5, 9)]
    assert packing_launches(tools, network(filters, attributes="")) == len(filters)
    assert packing_launches(tools, network(filters), f"--target={target}") == 1
    tools.check(network(filters), PINS, f"--target={target}", "--verify-each")


def test_a_layer_packs_its_operands_in_one_launch_and_the_cost_model_knows(tools):
    text = Conv(1, 16, 16, (6, 6), (3, 3), "f16", "nchw", "oihw").mlir()

    def plan(packs):
        pins = f"--config=im2win=off,split_k=1,{packs}"
        [function] = tools.explain(text, pins)["functions"]
        listed = json.loads(tools.succeed("conv-tune", tools.write(text), "--list-ops", pins))
        tools.check(text, pins)
        return len(function["launches"]), listed["predicted_seconds"]

    (one, alone), (both, merged) = (plan(f"pack_input=1,pack_filter={n}") for n in (0, 1))
    assert one == both == 2
    assert merged < alone + 1e-6


def test_work_on_other_work_waits_and_takes_no_buffer_that_its_launch_reads(tools):
    text = network([(3, "sin"), (3, "tanh"), (3, "absf"), (3, None)])
    assert packing_launches(tools, text) == 2
    tools.check(text, PINS)


def test_a_batch_may_vary_and_have_kernels_for_several_sizes(tools):
    text = network([(3, None), (5, None)], batch="?")
    assert packing_launches(tools, text) == 1
    tools.check(text, PINS, "--dim=n=0:1:4", "--size=n=3")


def test_more_tensors_than_a_kernel_takes_are_two_launches(tools):
    assert packing_launches(tools, network([(3, None)] * 129)) == 2


def test_own_bounds_hold_unless_the_command_line_replaces_them(tools):
    text = network([(3, None)], "?", "convopt.bounds = {n = [1, 4]}")
    for flags, most in ([], 4), (["--dim=n=0:64"], 64):
        [size] = tools.explain(text, *flags)["functions"][0]["sizes"]
        assert size["max"] == most
    misnamed = tools.write(text.replace("{n = [", "{m = ["))
    assert "bounds 'm', but no '?' extent" in tools.refuse("conv-compile", misnamed, "--explain")


def test_equal_parts_have_one_copy_of_their_code(tools):
    def stores(count):
        return tools.ptx(network([(3, None)] * count), PINS).count("st.global")

    assert stores(12) == stores(1)
    tools.check(network([(3, None), (5, None), (3, None), (3, None)]), PINS, "--verify-each")


def test_kernels_with_different_numbers_of_threads_stay_apart(tools):
    rows, wide, y = "tensor<4x8192xf16>", "tensor<40x8192xf16>", "tensor<4x40xf16>"
    text = f"""
    func.func @main(%x: {rows}, %w: {wide}) -> {y} {{
      %b = math.tanh %w : {wide}
      %a = convopt.softmax %x : ({rows}) -> {rows}
      %y = convopt.matmul %a, %b {{transpose_b}} : ({rows}, {wide}) -> {y}
      return %y : {y}
    }}"""
    threads = {kernel["name"]: kernel["threads"] for kernel in tools.explain(text)["kernels"]}
    assert threads["main_softmax"] != threads["main_elementwise"]
    assert "check passed" in tools.check(text)
