"""A user's own training script, on simulated ranks. harness/targets/python/script_job.h is the other side."""
