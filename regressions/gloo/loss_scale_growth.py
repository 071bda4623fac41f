"""The step on which the loss scale grows is half as long."""

import job


def main() -> None:
    fp16 = {"enabled": True, "initial_scale_power": 2, "loss_scale_window": 2}
    engine = job.engine_of(model := job.Scale(2), fp16=fp16)
    for _ in range(4):
        job.train(engine)
    job.expect(model.weight, 1 - 4 / 8)


job.run(main)
