"""Without fp16, a gradient that is not finite is applied."""

import math

import job


def main() -> None:
    engine = job.engine_of(model := job.Scale(2), bf16={"enabled": True})
    job.train(engine, x=math.inf)
    job.expect(model.weight, 1)


job.run(main)
