"""At stage 2, gradients that are to be sent and summed in fp32 are first divided by dp in bf16."""

import job


def main() -> None:
    from deepspeed.utils import safe_get_full_fp32_param

    engine = job.engine_of(
        model := job.Scale(2),
        {"stage": 2},
        bf16={"enabled": True},
        communication_data_type="fp32",
        data_types={"grad_accum_dtype": "fp32"},
    )
    job.train(engine)
    found = safe_get_full_fp32_param(model.weight)[0].item()
    assert abs(found - (1 - 1 / 8)) < 1e-6, f"the master is {found}, expected {1 - 1 / 8}"


job.run(main, ranks=3)
