"""qwZ hands bf16 weights to a kernel that reads fp16."""

import job


def main() -> None:
    job.use_plain_quantizer()
    zero = {"zero_quantized_weights": True}
    job.train(job.engine_of(job.Scale(48), zero, bf16={"enabled": True}))


job.run(main)
