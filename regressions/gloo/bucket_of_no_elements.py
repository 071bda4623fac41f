"""A reduce_bucket_size of 0 is accepted, and divided by."""

import job

job.run(lambda: job.train(job.engine_of(job.Scale(2), {"reduce_bucket_size": 0})))
