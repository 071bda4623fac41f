"""On the step on which the loss scale grows, the gradient norm is half of the true one."""

import job


def main() -> None:
    fp16 = {"enabled": True, "initial_scale_power": 2, "loss_scale_window": 2}
    engine = job.engine_of(job.Scale(4), fp16=fp16, gradient_clipping=0.01)
    for step in range(4):
        job.train(engine)
        norm = float(engine.get_global_grad_norm())
        assert norm == 2, f"the norm in step {step} is {norm}, expected 2"


job.run(main)
