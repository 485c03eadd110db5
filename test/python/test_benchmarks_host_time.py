"""The benchmark of the host's time: that what it times reaches the driver."""

from benchmarks import host_time


def test_every_interface_launches_and_hopper_encodes_tensor_maps(tmp_path):
    records = host_time.measure(tmp_path)
    ours = [record for record in records if record["interface"] not in {"F.conv2d", "inductor"}]
    # Three layers for three interfaces, four calls of functions, and torch.compile twice.
    assert len(ours) == 4 * (9 + 4 + 2)
    for record in ours:
        assert record["launches"] >= 1, record
        if record["interface"] != "decoding":
            # Both operands have one. A result of patches may not.
            assert (record["tensor_maps"] >= 2) == (record["gpu"] == "h100"), record
    assert host_time.describe(records).count("\n| ") == 1 + len(ours) // 4 + 1


def test_a_replayed_model_runs_no_python_for_each_parameter(tmp_path):
    records = host_time.measure(tmp_path, "host_models", "toys")
    assert [record["launches_outside_graph"] for record in records] == [0] * 4
    for packs in False, True:
        small, large = (record for record in records if record["packs"] == packs)
        assert large["parameters"] > 2 * small["parameters"]
        assert large["calls"] == small["calls"]
        # Dynamo's own, which fetches the parameters.
        assert large["large_frames"] == 1
    # The image, and 14 convolutions' filters, scales and shifts, and the linear layer's two.
    assert large["graph_inputs"] == 1 + 14 * 3 + 2
    assert host_time.describe_models(records).count("\n| ") == 1 + 2
