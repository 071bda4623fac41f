"""The lines by which a reproducer holds the framework to plain PyTorch.

`plain` has fp32 weights, and takes each step from those that the framework's last one left.
"""

from typing import Any

from shardsim.cases.case import DTYPES
from shardsim.cases.framework import Framework
from shardsim.cases.source import CaseError, block, keywords, lines

VERDICT = "plain PyTorch has"
ROUNDING = {"fp32": 2**-17, "fp16": 2**-10, "bf16": 2**-7}


def moments_check(framework: Framework, operation: str, tag: Any) -> list[str]:
    """A load may spoil them by less than the next step would show."""
    if operation == "save":
        return [f"moments_{tag} = {framework.moments()}"]
    if operation not in ("load", "restart", "universal_restart"):
        return []
    return block(
        f"for found, saved in zip({framework.moments()}, moments_{tag}):",
        "assert torch.equal(found, saved), "
        f"f'a moment is {{found.tolist()}}; {VERDICT} what was saved, {{saved.tolist()}}'",
    )


class Judge:
    def __init__(self, framework: Framework) -> None:
        self.framework = framework
        self.case = framework.case

    def start(self) -> list[str]:
        is_narrowed = self.framework.updates_unused and self.case.dtype != "fp32"
        return [
            f"plain = build(){'.to(DTYPE).float()' * is_narrowed}.to(DEVICE)",
            *(self._muon() if self.case.has_muon() else [self._optimizer()]),
        ]

    def _optimizer(self) -> str:
        return f"optimizer = {self.case.optimizer_for('plain')}"

    def _muon(self) -> list[str]:
        """DeepSpeed's gives all but matrices to AdamW."""
        case, params = self.case, self.case.config["optimizer"].get("params", {})
        is_plain = not case.clipping and "scheduler" not in repr(case.document)
        if not is_plain or "lr" not in params or case.resume_dp or "save" in dict(case.program):
            raise CaseError("plain PyTorch has no counterpart of its Muon")
        settings = keywords({"weight_decay": 0} | params)
        held = "[p for p in plain.parameters() if p.requires_grad and p.dim() {} 2]"
        return [
            f"muon = torch.optim.Muon({held.format('==')}, {settings})",
            f"optimizer = torch.optim.AdamW({held.format('<')}, betas=(0.9, 0.95), {settings})",
            "optimizer.register_step_post_hook(lambda *_: muon.step())",
        ]

    def before_step(self) -> list[str]:
        rates = "zip(optimizer.param_groups, model.optimizer.param_groups)"
        return lines(
            "scheduler" in self.case.config
            and block(f"for group, theirs in {rates}:", "group['lr'] = theirs['lr']"),
            self.case.dtype == "fp16" and "skipped = model.skipped_steps",
        )

    def after_step(self) -> list[str]:
        case, count = self.case, self.case.micro_batches
        conditions = lines(
            case.dtype == "fp16" and "model.skipped_steps == skipped",
            (place := case.overflow()) and f"step != {place[0]}",
        )
        total = "p.grad = 0 * p.data" if self.framework.updates_unused else "p.grad = None"
        term = "q.grad.float()" + " / ranks" * self.framework.averages()
        so_far = "p.grad" if self.framework.updates_unused else "(0 if p.grad is None else p.grad)"
        call = "loss_of(each, step, micro, other)"
        narrow = f"copy.deepcopy(plain){'.to(DTYPE)' * (case.dtype != 'fp32')}"
        clip = f"nn.utils.clip_grad_norm_(plain.parameters(), {case.clipping})"
        shown = self.framework.shown_norm()
        norms = [
            f"found, due = {shown}, {clip}",
            f"assert abs(found / due - 1) < 0.25, f'the norm is {{found}}; {VERDICT} {{due}}'",
        ]
        take = lines(
            case.clipping > 0 and (norms if shown else clip),
            "optimizer.step()",
            "scheduler" in case.document
            and block("for group in optimizer.param_groups:", "group['lr'] /= 2  # As StepLR."),
        )
        pairs = f"zip(plain.named_parameters(), {self.framework.parameters()}, before)"
        return lines(
            "ranks, before = dist.get_world_size(), [p.data.clone() for p in plain.parameters()]",
            block("for p in plain.parameters():", total),
            block(
                f"for other, micro in itertools.product(range(ranks), range({count})):",
                f"each = {narrow}",
                f"({call} / {count}).backward()" if count > 1 else f"{call}.backward()",
                block(
                    "for p, q in zip(plain.parameters(), each.parameters()):",
                    f"p.grad = p.grad if q.grad is None else {term} + {so_far}",
                ),
            ),
            block(f"if {' and '.join(conditions)}:", take) if conditions else take,
            block(
                f"for (name, due), p, old in {pairs}:",
                f"found = {self.framework.whole('p')}.detach() if due.requires_grad else due",
                f"bound = {self._tolerance():.1g} * (due - old).norm()"
                f" + {self._floor():.1g} * old.norm()",
                "assert (found - due).norm() <= bound, "
                f"f'step {{step}}: {{name}} is {{found}}; {VERDICT} {{due.data}}'",
                "due.data.copy_(found)",
            ),
        )

    def write(self) -> list[str]:
        return ["rank or torch.save((plain.state_dict(), optimizer.state_dict()), 'plain.pt')"]

    def read(self) -> list[str]:
        pairs = "zip((plain, optimizer), torch.load('plain.pt'))"
        return [f"[it.load_state_dict(state) for it, state in {pairs}]"]

    def operation(self, name: str, argument: Any) -> list[str]:
        if name == "save":
            return [f"saved_{argument} = copy.deepcopy((plain, optimizer))"]
        if name in ("load", "restart", "universal_restart"):
            return [f"plain, optimizer = copy.deepcopy(saved_{argument})"]
        if name == "load_weights":
            return [f"plain.load_state_dict(saved_{argument}[0].state_dict())"]
        if name == "edit":
            return [
                f"{self.framework.edited('plain', argument)}.data.fill_({float(argument['fill'])})"
            ]
        if not name.startswith("export"):
            return []
        is_close = "torch.allclose(found.cpu().double(), due.cpu().double(), 1e-2)"
        return block(
            "for name, due in plain.state_dict().items() if rank == 0 else ():",
            "found = exported.get(name)",
            f"assert found is not None and {is_close}, "
            f"f'{{name}} is exported as {{found}}; {VERDICT} {{due}}'",
        )

    def _tolerance(self) -> float:
        """Of a step's length: 8 roundings of the narrowest type in which gradients are summed."""
        case = self.case
        if case.has_muon():  # It orthogonalizes in 16 bits, and by an approximation.
            return 0.25
        summed_in = case.config.get("data_types", {}).get("grad_accum_dtype") or case.dtype
        types = [case.wire, summed_in if summed_in in DTYPES else case.dtype]
        if "torch_autocast" in case.config or case.loop.get("autocast"):
            types.append("bf16")
        tolerance = 8 * max(ROUNDING[it] for it in types)
        # Adam and its kin make as much of a small gradient's error as of a large one's.
        is_linear = "SGD" in case.optimizer_for("plain")
        is_exact = is_linear and not case.zero.get("zero_quantized_weights")
        return tolerance if is_exact else min(0.25, max(0.01, 30 * tolerance))

    def _floor(self) -> float:
        """Of a weight itself."""
        return 1e-6 if self.framework.shows_masters() else 2 * ROUNDING[self.case.dtype]
