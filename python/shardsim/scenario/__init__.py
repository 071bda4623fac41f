"""A scenario on DeepSpeed, with each operation done the documented way."""
