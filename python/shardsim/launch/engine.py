"""Describes a script's ZeRO-3 engine, for harness/targets/python/script_audit.h."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

from shardsim.channel import Message
from shardsim.memory import WIRE_NAMES
from shardsim.sharded import is_sharded, shape_of, shards_of
from shardsim.watch import Watch


def obstacle_of(engine: Any) -> str:
    """Why its values cannot be checked. Empty if they can."""
    zero = engine.optimizer
    if engine.zero_optimization_stage() != 3:
        return f"the engine has ZeRO stage {int(engine.zero_optimization_stage())}"
    if not hasattr(zero, "fp32_partitioned_groups_flat"):
        return "the engine has no optimizer"
    if type(zero).__name__ != "DeepSpeedZeroOptimizer_Stage3":
        return f"the checks do not know {type(zero).__name__}"
    if zero.swap_optimizer or zero.params_in_nvme_and_cpu:
        return "the engine keeps its state on NVMe"
    groups = [each.ds_process_group for each in engine.module.parameters() if is_sharded(each)]
    if any(
        dist.get_world_size(it) != dist.get_world_size() for it in (zero.dp_process_group, *groups)
    ):
        return "the engine shards over only some of the ranks"
    if engine.sequence_parallel_size > 1:
        return "the engine sums gradients over a sequence-parallel group"
    if engine.zero_quantized_nontrainable_weights():
        return "the engine keeps frozen weights quantized"
    if any(each.dtype not in WIRE_NAMES for each in engine.module.parameters()):
        return "a parameter is not of a float type"
    return ""


def settings_of(optimizer: Any, group: dict[str, Any]) -> Message | None:
    """None unless it behaves as PyTorch's AdamW, Adam or SGD does by default."""
    if group.get("amsgrad") or group.get("maximize") or not group.get("bias_correction", True):
        return None
    name = f"{type(optimizer).__module__.partition('.')[0]}.{type(optimizer).__name__}"
    common = {key: float(group.get(key, 0)) for key in ("lr", "weight_decay")}
    if name == "torch.SGD":
        return common | {key: group[key] for key in ("momentum", "dampening", "nesterov")}
    if name in ("torch.Adam", "torch.AdamW"):
        decouples = group.get("decoupled_weight_decay", name == "torch.AdamW")
    elif name in ("deepspeed.FusedAdam", "deepspeed.DeepSpeedCPUAdam"):
        decouples = optimizer.adam_w_mode
    else:
        return None
    betas = [float(each) for each in group["betas"]]
    return common | {"decouples": bool(decouples), "betas": betas, "eps": group["eps"]}


def groups_of(engine: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each parameter that the optimizer holds, with its group."""
    zero = engine.optimizer
    for index, parameters in enumerate(zero.fp16_groups):
        group = zero.optimizer.param_groups[zero.sub_group_to_group_id[index]]
        yield from ((parameter, group) for parameter in parameters)


def describe(watch: Watch) -> Message:
    engine = watch.engine
    zero = engine.optimizer
    groups = {id(parameter): group for parameter, group in groups_of(engine)}
    parameters = [
        {
            "name": name,
            "shape": shape_of(each),
            "dtype": WIRE_NAMES[each.dtype],
            "trainable": each.requires_grad,
            "persists": bool(getattr(each, "ds_persist", False)),
            "is_held": id(each) in groups,
            "optimizer": settings_of(zero.optimizer, groups[id(each)])
            if id(each) in groups
            else None,
        }
        for name, each in watch.parameters.items()
    ]
    wire = engine.communication_data_type
    if getattr(engine, "torch_autocast_enabled", bool)():
        wire = engine.torch_autocast_dtype()
    return {
        "parameters": parameters,
        "optimizer": type(zero.optimizer).__name__,
        "clipping": float(zero.clip_grad),
        "communication": WIRE_NAMES[wire],
        "accumulation": WIRE_NAMES[zero.gradient_accumulation_dtype],
        "hpz": max(zero.zero_hpz_partition_size, 1),
        "quantizes_weights": bool(engine.zero_quantized_weights()),
    }


def out_of_step(watch: Watch) -> list[str]:
    """The parameters whose shard on this rank is not its master's, in its own type."""
    names = []
    for shard in shards_of(watch.link, watch.parameters, watch.engine):
        if is_sharded(shard.parameter):
            master = shard.parts["weight"]
            own = shard.parameter.ds_tensor[: len(master)]
            if not torch.allclose(own, master.to(own.dtype), rtol=0, atol=0, equal_nan=True):
                names.append(shard.name)
    return names
