"""A weight that a module borrows while it is still gathered is gone in the backward pass."""

import job
from torch import Tensor, nn


class Borrower(nn.Module):
    def forward(self, x: Tensor, owner: job.Scale) -> Tensor:
        return x * owner.weight


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.owner, self.borrower = job.Scale(2), job.Scale(2), Borrower()

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.owner(self.borrower(self.first(x), self.owner))
        return result


def main() -> None:
    engine = job.engine_of(Model())
    engine.save_checkpoint("saved")  # Which leaves small parameters gathered.
    job.train(engine)


job.run(main)
