"""A module with an empty parameter and a full one cannot be gathered."""

import job
import torch


def main() -> None:
    model = job.Scale(2)
    model.empty = torch.nn.Parameter(torch.zeros(0))
    job.train(job.engine_of(model))


job.run(main)
