"""At stage 0 in fp32, clipping raises an error on a scalar parameter."""

import job


def main() -> None:
    engine = job.engine_of(model := job.Scale(), {"stage": 0}, gradient_clipping=4)
    job.train(engine)
    job.expect(model.weight, 1 - 1 / 8)


job.run(main)
