"""qwZ hands fp32 weights to a kernel that reads fp16."""

import job


def main() -> None:
    job.use_plain_quantizer()
    job.train(job.engine_of(job.Scale(48), {"zero_quantized_weights": True}))


job.run(main)
