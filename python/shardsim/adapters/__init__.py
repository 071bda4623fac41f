"""One adapter for each framework. Only these know where it keeps its state."""

from shardsim.adapter import Adapter
from shardsim.adapters import ddp, deepspeed, fsdp2, optimizer

ADAPTERS: tuple[type[Adapter], ...] = (
    ddp.DdpAdapter,
    deepspeed.DeepSpeedAdapter,
    fsdp2.Fsdp2Adapter,
    optimizer.OptimizerAdapter,
)
