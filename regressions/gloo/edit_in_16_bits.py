"""The next step undoes a write inside GatheredParameters."""

import deepspeed
import job


def main() -> None:
    engine = job.engine_of(model := job.Scale(2), bf16={"enabled": True})
    with deepspeed.zero.GatheredParameters(model.weight, modifier_rank=0):
        model.weight.data.fill_(3)
    job.train(engine)
    job.expect(model.weight, 3 - 1 / 8)


job.run(main)
