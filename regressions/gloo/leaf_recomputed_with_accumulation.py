"""leaf_recomputed_on_one_rank.py, within one step of two micro-batches."""

import deepspeed
import job


def main() -> None:
    model = job.RecomputedExpert()
    deepspeed.utils.set_z3_leaf_modules(model, [job.ExpertOfRank0])
    engine = job.engine_of(model, gradient_accumulation_steps=2)
    job.train(engine)
    job.train(engine)


job.run(main)
