"""What each part of ZeRO++ saves. With -s it prints the table of docs/performance.md."""

import pytest

LAYERS = 8
LAYER_NUMEL = 1 << 16
NODES = 8
HPZ = {"zero_hpz_partition_size": 8}
QWZ = {"zero_quantized_weights": True}
QGZ = {"zero_quantized_gradients": True}


@pytest.mark.parametrize(
    ("name", "switches", "model_sizes"),
    [
        ("ZeRO-3", {}, 3),
        ("qwZ", QWZ, 2),
        ("hpZ", HPZ, 2),
        ("qgZ", QGZ, 2.25),
        ("ZeRO++", HPZ | QWZ | QGZ, 0.75),
    ],
)
def test_cross_node_traffic_is_the_papers(shardsim, name, switches, model_sizes):
    layers = [{"name": f"l{i}", "params": {"w": [LAYER_NUMEL]}} for i in range(LAYERS)]
    zero = {"param_persistence_threshold": 0, "max_reuse_distance": 0} | switches

    def traffic(steps):
        scenario = shardsim.scenario(
            topology={"dp": 8 * NODES, "ranks_per_node": 8},
            config={"bf16": {"enabled": True}, "zero_optimization": zero},
            model={"kind": "probe", "layers": layers},
            program=[{"train": steps}],
        )
        return shardsim.report(scenario)["traffic"]

    # The first step is no guide, since secondary shards are cut when the model is sharded.
    first, both = traffic(1), traffic(2)
    across, inside = (both[key] - first[key] for key in ("cross_node_bytes", "in_node_bytes"))
    measured = across / (2 * LAYERS * LAYER_NUMEL * (NODES - 1))
    print(f"\n| {name} | {across:,} | {measured:.3f} | {model_sizes} | {inside:,} |")
    assert measured == pytest.approx(model_sizes, rel=0.025)
