"""A layer that the first micro-batch does not use has its new gradient added to the last step's."""

import job


def main() -> None:
    engine = job.engine_of(model := job.Sometimes(), gradient_accumulation_steps=2)
    for micro_batch in range(4):
        job.train(engine, micro_batch % 2 == 1)
    job.expect(model.sometimes.weight, 1 - 2 / 16)


job.run(main)
