"""FSDP2, with or without replicas of its shards."""

import contextlib
import functools
import inspect
import math
import os
from types import FrameType
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from shardsim import failures
from shardsim.adapter import (
    Adapter,
    Contents,
    Demand,
    NormTerm,
    Piece,
    Shards,
    Unit,
    Unknown,
    local,
)
from shardsim.adapters.optimizer import PlainModel
from shardsim.differences import narrowest
from shardsim.group import Start
from shardsim.memory import WIRE_NAMES
from shardsim.patching import Function, around, when_imported
from shardsim.protocol import Message

if TYPE_CHECKING:
    from shardsim.observer import Observer

GPU_ONLY = ("2.6.", "2.7.")
INTERNALS = "torch.distributed.fsdp._fully_shard"


def groups_of(module: nn.Module) -> list[Any]:
    """FSDP2's groups of parameters, in it and below it."""
    modules: Any = module.modules()
    states = [it._get_fsdp_state() for it in modules if hasattr(type(it), "_get_fsdp_state")]
    return [
        group
        for state in states
        for group in getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group]
        if group is not None
    ]


def _cast(dtype: torch.dtype, values: Any) -> Any:
    return tree_map_only(Tensor, lambda it: it.to(dtype) if it.is_floating_point() else it, values)


class ShardedModel(PlainModel):
    gathers: ClassVar = True

    def find_parameters(self) -> dict[str, Any]:
        """The sharded ones, whatever the modules hold just now."""
        paths = {id(module): f"{path}." for path, module in self.module.named_modules()}
        self.groups, self.policies, self.keys = {}, {}, {}
        found = {}
        for group in groups_of(self.module):
            for each in group.fsdp_params:
                slot = each._module_info
                # Until its first pass, it has not noticed one that has been replaced.
                is_sharded = each.sharded_state.name == "SHARDED"
                parameter = (
                    slot.module._parameters[slot.param_name] if is_sharded else each.sharded_param
                )
                if id(slot.module) in paths:
                    found[(paths[id(slot.module)] + slot.param_name).lstrip(".")] = parameter
                    self.groups[id(parameter)], self.keys[id(parameter)] = group, each
                    # Newer releases may have one for each parameter.
                    self.policies[id(parameter)] = (
                        getattr(each, "mp_policy", None) or group.mp_policy
                    )
        order = {name: at for at, (name, _) in enumerate(self.module.named_parameters())}
        return dict(sorted(found.items(), key=lambda it: order.get(it[0], len(order))))

    def place_of(self, parameter: Any) -> tuple[int, int | None]:
        mesh = parameter.device_mesh
        *replica, position = mesh.get_coordinate()
        rows = parameter.shape[0]
        first = min(position * -(-rows // mesh.shape[-1]), rows)
        return first * math.prod(parameter.shape[1:]), replica[0] if replica else None

    def key_of(self, parameter: Any) -> object:
        return self.keys[id(parameter)]

    def shard_ranks(self) -> int:
        return int(min(it.device_mesh.shape[-1] for it in self.parameters.values()))

    def describe_layout(self) -> Message:
        meshes = (it.post_forward_mesh_info for it in self.groups.values())
        sizes = {it.shard_mesh_size for it in meshes if it} - {self.shard_ranks()}
        tensors = [
            {
                "name": name,
                "numel": it.numel(),
                "unit": max(math.prod(it.shape[1:]), 1),
                "kind": f"{it.dtype} {it.requires_grad}",
                "starts": [],
            }
            for name, it in self.parameters.items()
        ]
        return {"hpz": max(sizes, default=1), "is_adjustable": False, "tensors": tensors}

    def demand(self) -> Demand:
        members: dict[Any, list[Any]] = {}
        for parameter in self.parameters.values():
            members.setdefault(self.groups[id(parameter)], []).append(parameter)

        def widest(types: list[torch.dtype]) -> Any:
            return max(types, key=lambda it: it.itemsize, default=None)

        units = [
            Unit(
                group,
                sum(self.keys[id(it)].padded_sharded_param_size.numel() for it in held),
                widest([self.dtype_of(it) for it in held]),
                widest([self._wire_of(it) for it in held if it.requires_grad]),
            )
            for group, held in members.items()
        ]
        # Units that gather from all ranks again leave no bound on what goes beyond a group.
        sizes = {getattr(it.post_forward_mesh_info, "shard_mesh_size", 1) for it in members}
        return Demand(units, hpz=1 if self.shard_ranks() in sizes else max(sizes, default=1))

    def dtype_of(self, parameter: Any) -> torch.dtype:
        dtype: torch.dtype = self.policies[id(parameter)].param_dtype or parameter.dtype
        return dtype

    def reduction_types(self) -> tuple[torch.dtype, torch.dtype]:
        trained = [it for it in self.parameters.values() if it.requires_grad]
        wire = narrowest(map(self._wire_of, trained))
        return wire, narrowest([wire, *(it.dtype for it in trained)])

    def _wire_of(self, parameter: Any) -> torch.dtype:
        return self.policies[id(parameter)].reduce_dtype or self.dtype_of(parameter)

    def gradient_share(self, parameter: Any) -> float:
        group = self.groups[id(parameter)]
        divisor = getattr(group, "gradient_divide_factor", None) or getattr(
            group, "reduce_scatter_reduce_op", None
        )
        return self.observer.link.ranks / divisor if isinstance(divisor, int | float) else 1

    def adapt_twin(self, live: Any, twin: nn.Module) -> None:
        if not hasattr(type(live), "_get_fsdp_state"):
            return
        twin.__class__ = type(live).__bases__[-1]
        policy = live._get_fsdp_state()._mp_policy
        if policy.cast_forward_inputs and policy.param_dtype:
            twin.register_forward_pre_hook(
                lambda _, *inputs: _cast(policy.param_dtype, inputs), prepend=True, with_kwargs=True
            )
        if self.observer.link.is_on_gpu and live._get_fsdp_state()._is_root is not False:
            device = self.observer.link.device
            twin.register_forward_pre_hook(
                lambda _, *inputs: tree_map_only(Tensor, lambda it: it.to(device), inputs),
                prepend=True,
                with_kwargs=True,
            )
        if policy.output_dtype:
            twin.register_forward_hook(lambda _, __, output: _cast(policy.output_dtype, output))

    def obstacle(self) -> str:
        for parameter in self.find_parameters().values():
            *replication, sharding = parameter.placements
            if parameter.device_mesh.size() != self.observer.link.ranks:
                return "FSDP2 shards over only some of the ranks"
            is_by_rows = sharding.is_shard(0) and type(sharding).__name__ == "Shard"
            if not is_by_rows or [it.is_replicate() for it in replication] not in ([], [True]):
                return "a parameter is not sharded by its first dimension alone"
            if (
                type(parameter._local_tensor) not in (Tensor, nn.Parameter)
                or parameter.dtype not in WIRE_NAMES
            ):
                return "a parameter is not a plain tensor of a float type"
        return ""


class Fsdp2Adapter(Adapter):
    lazy_modules: ClassVar = {"torch": ["torch.distributed.tensor", "torch.distributed.fsdp"]}
    package: ClassVar = ("torch.distributed.fsdp.",)
    sharding_modules: ClassVar = [
        f"{INTERNALS}._fsdp_{name}" for name in ("collectives", "param", "param_group", "state")
    ]
    starters: ClassVar = {
        "foreach_all_gather": ("weights", "fsdp_params"),
        "foreach_reduce": ("gradients", "fsdp_params"),
    }

    def __init__(self, observer: "Observer") -> None:
        super().__init__(observer)
        self.is_used = False

    def install(self) -> None:
        if str(torch.__version__).startswith(GPU_ONLY):
            when_imported(f"{INTERNALS}._fsdp_param_group", _allow_the_cpu)
        if self.observer.observes:
            when_imported(f"{INTERNALS}._fsdp_param", self._hook_parameters)
        if self.observer.traffic.is_counting:
            when_imported(f"{INTERNALS}._fsdp_param_group", self._count_fetches)
        if self.observer.link.real_ranks:
            when_imported("torch.distributed.checkpoint", self._leave_out_checkpoints)
        elif self.observer.observes and self.observer.is_script:
            when_imported("torch.distributed.checkpoint.state_dict", self._hook_state_dicts)
            when_imported("torch.distributed.checkpoint", self._hook_checkpoints)

    def before_call(self, module: nn.Module) -> None:
        """A model is followed from its first call on. Until then the script may be building it."""
        observer = self.observer
        groups = groups_of(module) if self.is_used else []
        if groups and id(module) not in observer.modules:
            model = ShardedModel(observer, module)
            if reason := model.obstacle():
                observer.leave_unfollowed(reason)
            else:
                observer.follow(model)
                # The script may have gathered some already.
                for each in (it for group in groups for it in group.fsdp_params):
                    if each.sharded_state.name == "UNSHARDED":
                        observer.add_alias(each.unsharded_param, each.sharded_param)
        # So every rank takes part anyway.
        elif any(not group.is_unsharded for group in groups):
            observer.before_gather(observer.modules[id(module)][0])

    @staticmethod
    def name_of(value: object) -> str:
        return getattr(value, "_param_fqn", None) or ""

    @staticmethod
    def contents_of(frames: list[FrameType], start: Start) -> Contents | None:
        own = {
            it.f_code.co_name: it
            for it in frames
            if failures.short_path(it.f_code.co_filename).startswith("torch/")
        }
        if gather := own.get("foreach_all_gather"):
            pieces = list(map(_piece, gather.f_locals["fsdp_params"]))
            is_known = sum(it.numel * it.sent_as.itemsize for it in pieces) == start.own.nbytes
            return Shards(pieces) if is_known else Unknown("this gather of FSDP2's")
        if "_reduce_value" not in own or start.kind != "all_reduce":
            return None
        if (clip := own.get("clip_grad_norm_")) is None or clip.f_locals["norm_type"] != 2:
            return NormTerm(None)
        return NormTerm([it for it in clip.f_locals["parameters"] if it.grad is not None])

    def _count_fetches(self, groups: Any) -> None:
        def count(is_forward: bool, run: Function, group: Any, *rest: Any, **more: Any) -> Any:
            self.observer.traffic.count([group], is_forward=is_forward)
            return run(group, *rest, **more)

        around(groups.FSDPParamGroup, "pre_forward")(functools.partial(count, True))
        around(groups.FSDPParamGroup, "pre_backward")(functools.partial(count, False))

    def _hook_parameters(self, internals: Any) -> None:
        @around(internals.FSDPParam, "_init_sharded_param")
        def shard(cut: Function, owner: Any, parameter: Any, *rest: Any, **more: Any) -> None:
            if not hasattr(parameter, "_local_tensor"):
                self.observer.stand_ins.take_whole(owner, parameter)
            cut(owner, parameter, *rest, **more)

        def shard_again(cut: Function, owner: Any) -> None:
            gathered = owner.all_gather_outputs[0].clone()
            cut(owner)
            self.observer.stand_ins.take_whole(owner._sharded_post_forward_param_data, gathered)

        if self.observer.stand_ins.is_kept:
            around(internals.FSDPParam, "to_sharded_post_forward")(shard_again)

        @around(internals.FSDPParam, "_setattr_on_modules")
        def put_in_place(put: Function, owner: Any, parameter: Any) -> None:
            self.is_used = True
            put(owner, parameter)
            if parameter is not owner.sharded_param:
                self.observer.add_alias(parameter, owner.sharded_param)

    def _hook_state_dicts(self, state_dicts: Any) -> None:
        exports = self.observer.exports

        @around(state_dicts, "_get_model_state_dict")
        def gather(get: Function, model: nn.Module, options: Any) -> Any:
            is_export = options.full_state_dict and not options.submodule_prefixes
            live = exports.live(model) if is_export else None
            with exports.of(
                "get_model_state_dict", live, "unfrozen" if options.ignore_frozen_params else "all"
            ):
                exports.add(whole := get(model, options))
            return whole

    def _leave_out_checkpoints(self, dcp: Any) -> None:
        """All ranks plan one together."""
        messages = self.observer.stand_ins_messages

        @around(dcp.state_dict_saver, "_save_state_dict")
        def save(write: Function, *arguments: Any, **options: Any) -> None:
            messages.leave_saves()
            writer = (
                inspect.signature(write).bind(*arguments, **options).arguments["storage_writer"]
            )
            os.makedirs(getattr(writer, "path", "."), exist_ok=True)

        @around(dcp.state_dict_loader, "_load_state_dict")
        def load(*_: object, **__: object) -> None:
            messages.require_every_rank("a load")

    def _hook_checkpoints(self, dcp: Any) -> None:
        observer = self.observer

        @around(dcp, "save")
        def save_and_read(write: Function, state: Any, *arguments: Any, **options: Any) -> Any:
            result = write(state, *arguments, **options)
            folder = options.get("checkpoint_id") or getattr(
                options.get("storage_writer"), "path", None
            )
            if (
                folder is None
                or observer.link.rank != 0
                or failures.is_called_by(None, "concurrent/")
            ):
                return result
            for model in (it for it in observer.models if isinstance(it, PlainModel)):
                keys = _keys_of(
                    state,
                    {
                        local(it).data_ptr(): name
                        for name, it in model.parameters.items()
                        if local(it).numel()
                    },
                )
                live = observer.exports.live(model.module) if keys else None
                if live is not None:
                    by_name = {entry.name: entry for entry in live.values()}
                    due = {key: by_name[name] for key, name in keys.items()}
                    with observer.exports.of(
                        "a distributed checkpoint", due, has_masters=True
                    ) as export:
                        export.tensors = {
                            key: torch.zeros_like(it.value) for key, it in due.items()
                        }
                        with contextlib.redirect_stderr(None):
                            dcp.load(export.tensors, checkpoint_id=folder, no_dist=True)
            return result


def _piece(owner: Any) -> Piece:
    """After the forward pass, it may have been sharded over fewer ranks."""
    is_secondary = owner.sharded_state.name == "SHARDED_POST_FORWARD"
    own = owner._sharded_post_forward_param_data if is_secondary else owner._sharded_param_data
    return Piece(
        own if is_secondary else owner, own.numel(), own.dtype, owner.param_dtype or own.dtype
    )


def _allow_the_cpu(groups: Any) -> None:
    """For releases whose FSDP2 ran only on GPUs, where a gather leaves a tensor's version alone."""

    @around(groups, "foreach_all_gather_copy_out")
    def copy_out(run: Function, result: Any, parameters: Any, group: Any) -> None:
        with contextlib.ExitStack() as versions:
            for output in (it for each in parameters for it in each.all_gather_outputs):
                versions.enter_context(torch.autograd._unsafe_preserve_version_counter(output))
            run(result, parameters, group)


def _keys_of(state: Any, names: dict[int, str], path: str = "") -> dict[str, str]:
    """The parameters in a nested state, by the keys that a checkpoint gives them."""
    if isinstance(state, Tensor):
        name = names.get(local(state).data_ptr())
        return {path[1:]: name} if name else {}
    items = state.items() if isinstance(state, dict) else ()
    return {
        key: name for at, it in items for key, name in _keys_of(it, names, f"{path}.{at}").items()
    }
