"""Under offloading, a layer that the last micro-batch does not use loses its gradient."""

import job


def main() -> None:
    zero = {"offload_optimizer": {"device": "cpu", "pin_memory": False}}
    engine = job.engine_of(model := job.Sometimes(), zero, gradient_accumulation_steps=2)
    for micro_batch in range(2):
        job.train(engine, micro_batch == 0)
    job.expect(model.sometimes.weight, 1 - 1 / 16)


job.run(main)
