"""At stage 0 in 16 bits, Adagrad keeps the state of replaced parameters, and a save fails."""

import job
import torch


def main() -> None:
    import deepspeed

    model = job.Scale(2)
    config = {"train_micro_batch_size_per_gpu": 1, "bf16": {"enabled": True}}
    optimizer = torch.optim.Adagrad(model.parameters())
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
    job.train(engine)
    engine.save_checkpoint("saved")


job.run(main)
