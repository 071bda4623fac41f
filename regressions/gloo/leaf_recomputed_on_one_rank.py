"""A recomputed leaf that only rank 0 uses leaves the ranks with different fetch orders."""

import deepspeed
import job


def main() -> None:
    model = job.RecomputedExpert()
    deepspeed.utils.set_z3_leaf_modules(model, [job.ExpertOfRank0])
    engine = job.engine_of(model)
    job.train(engine)
    job.train(engine)


job.run(main)
