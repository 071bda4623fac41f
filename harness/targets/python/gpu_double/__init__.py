"""A double of PyTorch's GPU, for the tests of `validate` over NCCL."""
