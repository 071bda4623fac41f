"""At stage 0 in fp16, gradients are divided by a loss scale that the loss never got."""

import job


def main() -> None:
    fp16 = {"enabled": True, "loss_scale": 4}
    engine = job.engine_of(model := job.Scale(2), {"stage": 0}, fp16=fp16)
    job.train(engine)
    job.expect(model.weight, 1 - 1 / 8)


job.run(main)
