"""A user's own training script, on simulated ranks. bridge/script_job.h is the other side."""
