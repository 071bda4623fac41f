"""The padding of a shard is never written, and sets the scale of qwZ's block.

Step 0 gathers from secondary shards, and step 1 from primary ones.
"""

import job
import torch


def main() -> None:
    job.use_plain_quantizer()
    torch.use_deterministic_algorithms(True)  # Which makes torch.empty return NaN.
    model = job.Scale(15)
    model.bias = torch.nn.Parameter(torch.ones(16))
    zero = {"zero_quantized_weights": True, "stage3_param_persistence_threshold": 0}
    zero |= {"zero_hpz_partition_size": 2}
    engine = job.engine_of(model, zero, fp16={"enabled": True, "loss_scale": 1})
    for step in range(2):
        assert engine(torch.ones(1).half()).isfinite(), f"NaN in step {step}"
        job.train(engine)


job.run(main)
