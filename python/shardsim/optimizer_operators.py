"""Stands in for the compiled operators of DeepSpeed's optimizers, on PyTorch's operators.

Each would take a minute to build. The CPU has no fused Lion, and its fused Adam is other code than
a GPU's: it decays as AdamW does, whichever mode it is given.
"""

import math
from typing import Any

from torch import Tensor


class Adam:
    def __init__(self) -> None:
        self.decouples: dict[int, bool] = {}

    def create_adam(self, optimizer: int, *settings: Any) -> None:
        self.decouples[optimizer] = settings[5]

    def destroy_adam(self, optimizer: int) -> None:
        del self.decouples[optimizer]

    def adam_update(
        self,
        optimizer: int,
        step: int,
        rate: float,
        beta1: float,
        beta2: float,
        epsilon: float,
        decay: float,
        corrects: bool,
        *tensors: Tensor,
    ) -> None:
        weight, gradient, first, second = ([each] for each in tensors)
        settings = (rate, beta1, beta2, epsilon, step, self.decouples[optimizer], corrects, decay)
        self.multi_tensor_adam(0, None, [gradient, weight, first, second], *settings)

    def adam_update_scaled(self, *arguments: Any) -> None:
        """Its last argument multiplies the gradient, which stays as it is."""
        *settings, weight, gradient, first, second, scale = arguments
        self.adam_update(*settings, weight, gradient.to(first.dtype) * scale, first, second)

    def adam_update_scaled_copy(self, *arguments: Any) -> None:
        """Its last argument gets the new weights in bf16."""
        *scaled, copy = arguments
        self.adam_update_scaled(*scaled)
        copy.copy_(scaled[-5])

    # As the kernel for AVX-512 answers.
    def adam_copy_supported(self) -> bool:
        return True

    def adam_grad_scale_supported(self) -> bool:
        return True

    def adam_block_numel(self) -> int:
        return 128

    def multi_tensor_adam(
        self,
        chunk_size: int,
        flag: object,
        tensors: list[list[Tensor]],
        rate: float,
        beta1: float,
        beta2: float,
        epsilon: float,
        step: int,
        decouples: bool,
        corrects: bool,
        decay: float,
    ) -> None:
        correction1, correction2 = (1 - beta**step if corrects else 1 for beta in (beta1, beta2))
        for gradient, weight, first, second in zip(*tensors, strict=True):
            if decouples:
                weight.data.mul_(1 - rate * decay)
            else:
                gradient = gradient.add(weight.data, alpha=decay)
            first.mul_(beta1).add_(gradient, alpha=1 - beta1)
            second.mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
            scale = second.sqrt().div_(math.sqrt(correction2)).add_(epsilon)
            weight.data.addcdiv_(first, scale, value=-rate / correction1)


class Lion:
    def create_lion(self, *_: object) -> None:
        pass

    destroy_lion = create_lion

    def lion_update(
        self,
        optimizer: int,
        step: int,
        rate: float,
        beta1: float,
        beta2: float,
        decay: float,
        *tensors: Tensor,
    ) -> None:
        weight, gradient, moment = ([each] for each in tensors)
        self.multi_tensor_lion(0, None, [gradient, weight, moment], rate, beta1, beta2, step, decay)

    def multi_tensor_lion(
        self,
        chunk_size: int,
        flag: object,
        tensors: list[list[Tensor]],
        rate: float,
        beta1: float,
        beta2: float,
        step: int,
        decay: float,
    ) -> None:
        for gradient, weight, moment in zip(*tensors, strict=True):
            direction = moment.mul(beta1).add_(gradient, alpha=1 - beta1).sign_()
            weight.data.mul_(1 - rate * decay).add_(direction, alpha=-rate)
            moment.mul_(beta2).add_(gradient, alpha=1 - beta2)


class Adagrad:
    def create_adagrad(self, *_: object) -> None:
        pass

    destroy_adagrad = create_adagrad

    def adagrad_update(
        self, optimizer: int, step: int, rate: float, epsilon: float, decay: float, *tensors: Tensor
    ) -> None:
        weight, gradient, squares = tensors
        gradient = gradient.add(weight, alpha=decay)
        squares.addcmul_(gradient, gradient)
        weight.addcdiv_(gradient, squares.sqrt().add_(epsilon), value=-rate)
