"""An engine cannot be built if its trainable parameters have no elements."""

import job

job.run(lambda: job.train(job.engine_of(job.Scale(0))))
