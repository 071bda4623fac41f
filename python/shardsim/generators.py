"""The generators that a rank draws from without naming them."""

import random
import sys

import torch

from shardsim.link import Link


def seed(link: Link, value: int) -> None:
    """PyTorch's."""
    torch.default_generator.manual_seed(value)
    if link.is_on_gpu:
        torch.cuda.manual_seed_all(value)


def torch_states(link: Link) -> list[torch.Tensor]:
    on_gpu = [torch.cuda.get_rng_state(link.device)] if link.is_on_gpu else []
    return [torch.get_rng_state(), *on_gpu]


class Generators:
    """The states of PyTorch's, Python's and NumPy's."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.numpy = sys.modules.get("numpy.random")
        self.states = torch_states(link), random.getstate(), self.numpy and self.numpy.get_state()

    def restore(self) -> None:
        on_host, *on_gpu = self.states[0]
        torch.set_rng_state(on_host)
        for state in on_gpu:
            torch.cuda.set_rng_state(state, self.link.device)
        random.setstate(self.states[1])
        if self.numpy:
            self.numpy.set_state(self.states[2])
