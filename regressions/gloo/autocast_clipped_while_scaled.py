"""Under torch_autocast in fp16, ZeRO clips the gradients before their loss scale is taken out."""

import job


def main() -> None:
    autocast = {"enabled": True, "dtype": "float16"}
    engine = job.engine_of(model := job.Scale(1), torch_autocast=autocast, gradient_clipping=4)
    job.train(engine)
    job.expect(model.weight, 1 - 1 / 8)


job.run(main)
