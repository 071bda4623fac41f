"""The settings of an engine from which a step's traffic follows."""

from typing import TYPE_CHECKING, Any

import torch

from shardsim.adapter import Demand, Unit
from shardsim.patching import Function, around

if TYPE_CHECKING:
    from shardsim.traffic import Traffic

# Each of its two hops sends codes and scales.
MESSAGES_OF_QGZ = 4
ALIGNMENT_BYTES = 16


def count_fetches(coordinators: Any, traffic: "Traffic") -> None:
    """A module asks for its own parameters, those that it borrows, and as a leaf its children's."""

    @around(coordinators.PartitionedParameterCoordinator, "fetch_sub_module")
    def fetch(run: Function, coordinator: Any, module: Any, forward: bool) -> Any:
        needed = coordinators.iter_params(module, recurse=getattr(module, "_z3_leaf", False))
        traffic.count(set(needed), is_forward=forward)
        return run(coordinator, module, forward)


def demand_of(engine: Any, parameters: list[Any], ranks: int) -> Demand:
    stage, zero = engine.zero_optimization_stage(), engine._config.zero_config
    has_16_bits = engine.fp16_enabled() or engine.bfloat16_enabled()
    # Older releases have that wrapper at stage 0 too.
    is_partitioned = stage > 0 or type(engine.optimizer).__name__ == "BF16_Optimizer"
    is_aligned = getattr(zero, "parameter_alignment", False)

    def unit_of(parameter: Any) -> Unit:
        # One that is kept in fp32 beside 16-bit ones may be reduced so too.
        is_kept_wide = has_16_bits and parameter.dtype is torch.float
        wire: torch.dtype = torch.float if is_kept_wide else engine.communication_data_type
        if stage == 3:
            shard_numel, is_regathered = parameter.ds_tensor.ds_numel, parameter.ds_persist
        else:
            # Each rank's range of a flat buffer has an even length.
            padding = ALIGNMENT_BYTES // parameter.itemsize * is_aligned
            shard_numel = -(-(parameter.numel() + padding) // (2 * ranks)) * 2
            is_regathered = is_partitioned and parameter.requires_grad
        reduced_as = wire if parameter.requires_grad else None
        return Unit(parameter, shard_numel, parameter.dtype, reduced_as, is_regathered)

    demand = Demand(
        list(map(unit_of, parameters)), bucket_numel=int(engine.zero_reduce_bucket_size())
    )
    demand.gradient_types = len({it.dtype for it in parameters if it.requires_grad})
    groups = getattr(engine.optimizer, "fp16_groups" if stage == 3 else "param_groups", ())
    demand.flat_groups = max(len(groups), 1)
    if stage == 3:
        demand.hpz = max(int(zero.zero_hpz_partition_size), 1)
        demand.quantizes_gradients = bool(zero.zero_quantized_gradients)
        # The length of its list of parameters, and then that.
        demand.checks_per_bucket = 2 * getattr(zero, "enable_sanity_checks", False)
    if demand.quantizes_gradients:
        demand.bucket_numel, demand.messages_per_bucket = 1, MESSAGES_OF_QGZ
    elif getattr(engine, "torch_autocast_enabled", bool)():
        demand.bucket_numel = 1  # Each type has buckets of its own.
    if stage in (1, 2):
        # A bucket is cut where its owner changes, and may be sent in one piece for each.
        demand.messages_per_bucket = 2 if zero.use_multi_rank_bucket_allreduce else 2 * ranks
        demand.cuts = (ranks - 1) * demand.flat_groups
    return demand
