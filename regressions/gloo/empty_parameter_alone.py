"""A module whose only parameter is empty is never gathered, and DeepSpeed asserts that it was."""

import job
from torch import nn

job.run(lambda: job.train(job.engine_of(nn.Sequential(job.Scale(2), job.Scale(0), job.Scale(2)))))
