"""qwZ refuses a shard whose length is not a multiple of 8, and does not pad it."""

import job


def main() -> None:
    job.use_plain_quantizer()
    fp16 = {"enabled": True, "loss_scale": 1}
    job.train(job.engine_of(job.Scale(6), {"zero_quantized_weights": True}, fp16=fp16))


job.run(main)
