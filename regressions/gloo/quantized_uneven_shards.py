"""qwZ asks for 63 elements to be dequantized as 8 equal blocks."""

import job


def main() -> None:
    job.use_plain_quantizer()
    fp16 = {"enabled": True, "loss_scale": 1}
    job.train(job.engine_of(job.Scale(63), {"zero_quantized_weights": True}, fp16=fp16))


job.run(main, ranks=8)
