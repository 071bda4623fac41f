"""A layer that ran only in step 0 has that step's gradient applied again."""

import job


def main() -> None:
    engine = job.engine_of(model := job.Sometimes())
    for step in range(3):
        job.train(engine, step == 0)
    job.expect(model.sometimes.weight, 1 - 1 / 8)


job.run(main)
