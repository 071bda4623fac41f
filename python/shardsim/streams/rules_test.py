"""Each rule of docs/streams.md, in a script that keeps to it and in one that does not."""

import os
import re
import subprocess
import sys
import textwrap

import pytest

# A line that ends in "# orders" is left out of the second script, and its function then has a race.
SCRIPT = """\
    import deepspeed
    import torch
    import torch.distributed as dist
    from deepspeed.accelerator import get_accelerator

    dist.init_process_group("nccl")
    side, main = torch.cuda.Stream(), torch.cuda.current_stream()

    def written_aside():
        x = torch.zeros(8)
        side.wait_stream(main)
        with torch.cuda.stream(side):
            x.add_(1)
        return x

    def wait_stream():
        x = written_aside()
        main.wait_stream(side)  # orders
        x.sum()

    def event():
        x = written_aside()
        side.record_event().wait()  # orders
        x.sum()

    def event_of_earlier_work():
        early = side.record_event()
        x = written_aside()
        early.record(side)  # orders
        early.wait()
        x.sum()

    def host():
        x = written_aside()
        side.synchronize()  # orders
        x.sum()

    def value_for_the_host():
        x = written_aside()
        with torch.cuda.stream(side):
            pass
            x[0].item()  # orders
        x.sum()

    def batch_from_the_host():
        x = written_aside()
        with torch.cuda.stream(side):
            pass
            torch.ones(2).to(x.device)  # orders
        x.sum()

    def polling():
        x = written_aside()
        done = side.record_event()
        done.query()
        while not done.query(): pass  # orders
        x.sum()

    def other_bytes():
        x = torch.zeros(8)
        side.wait_stream(main)
        with torch.cuda.stream(side):
            x[:4].add_(1)
        part = x[3:]
        part = x[4:]  # orders
        part.add_(1)
        main.wait_stream(side)

    def reuse():
        x = written_aside()
        x.record_stream(side)  # orders
        del x
        torch.ones(8)

    def reuse_after_a_late_wait():
        x = written_aside()
        del x
        main.wait_stream(side)  # orders
        torch.ones(8).neg_()

    def reuse_after_other_allocations():
        x = written_aside()
        x.record_stream(side)  # orders
        del x
        with torch.cuda.stream(side):
            torch.empty(8)
        torch.ones(8).abs_()

    def optimizer():
        w = torch.nn.Parameter(torch.ones(8))
        w.grad, x = torch.ones(8), torch.ones(8)
        torch.optim.Adam([w]).step()  # Its count is on the host, so it waits for nothing.
        side.wait_stream(main)  # orders
        with torch.cuda.stream(side):
            x.sum()
        main.wait_stream(side)

    def collective():
        x = torch.zeros(8)
        work = dist.all_reduce(x, async_op=True)
        with torch.cuda.stream(side):
            work.wait()
        work.wait()  # orders
        x.sum()

    def pinned():
        x, kept = torch.ones(8), get_accelerator().pin_memory(torch.zeros(8))
        kept.copy_(x, non_blocking=True)
        main.synchronize()  # orders
        kept.sum()

    def prefetch():
        batch = torch.ones(8)
        with torch.cuda.stream(side):
            batch = batch.cuda(non_blocking=True)
        main.wait_stream(side)  # orders
        batch.sum()

    def backward():
        w, other = torch.ones(8, requires_grad=True), torch.cuda.Stream()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            loss = (w * w).sum()
        main.wait_stream(side)
        loss.backward()
        w.grad.sum()
        other.wait_stream(main)  # orders
        with torch.cuda.stream(other):
            w.grad.mean()

    for case in CASES:
        globals()[case]()
        torch.cuda.synchronize()
    """
CASES = re.findall(r"def (\w+)", SCRIPT)[1:]


def launch(shardsim, source, exit_code):
    return shardsim.launch(
        [f"CASES = {CASES}\n", source], shardsim.newest, dp=2, exit_code=exit_code
    )


def test_what_is_ordered_is_no_race(shardsim):
    report = launch(shardsim, SCRIPT, 3)  # It has no model.
    assert (report["findings"], report["checks"]["streams"] > len(CASES)) == ([], True)


def test_each_missing_order_is_one_race(shardsim):
    findings = launch(shardsim, re.sub(r".*# orders", "", SCRIPT), 1)["findings"]
    assert {it["check"] for it in findings} == {"streams"}
    assert [re.findall(r" in (\w+): ", it["message"])[-1] for it in findings] == CASES
    assert findings[0]["message"].splitlines() == [
        "two uses of x are not ordered",
        "make the default stream wait for the stream made at train.py:8 before train.py:20",
        "  train.py:14 in written_aside: add_ writes on the stream made at train.py:8",
        "  train.py:20 in wait_stream: sum reads on the default stream",
    ]


# It knows a tensor by its address, and follows neither the allocator, queries, NCCL nor the host.
@pytest.mark.gpu
@pytest.mark.parametrize("is_ordered", [True, False])
@pytest.mark.parametrize(
    "case",
    ["wait_stream", "event", "event_of_earlier_work", "host", "value_for_the_host", "backward"],
)
def test_pytorchs_cuda_sanitizer_agrees(cluster, case, is_ordered):
    cluster.take_gpus(1)
    body = textwrap.dedent(SCRIPT.partition('dist.init_process_group("nccl")')[2])
    body = body if is_ordered else re.sub(r".*# orders", "", body)
    source = f"import torch\ntorch.set_default_device('cuda')\nCASES = [{case!r}]\n{body}"
    result = subprocess.run(
        [sys.executable, "-c", source],
        env=os.environ | {"TORCH_CUDA_SANITIZER": "1"},
        capture_output=True,
        text=True,
    )
    has_race = "CSAN detected a possible data race" in result.stderr
    assert (result.returncode == 0, has_race) == (is_ordered, not is_ordered), result.stderr


def test_a_scenario_is_checked_too(shardsim):
    config = {"zero_optimization": {"stage": 3, "overlap_comm": True}}
    report = shardsim.outcome("run", shardsim.scenario(config=config), shardsim.newest, exit_code=0)
    assert report["checks"]["streams"] > 0


def test_a_compiled_function_runs_beside_virtual_streams(shardsim):
    source = """
        import torch, torch.distributed as dist

        dist.init_process_group("nccl")
        side = torch.cuda.Stream()
        double = torch.compile(lambda it: torch.add(it, it), backend="eager")
        dist.all_reduce(total := double(torch.ones(2)))
        assert total.tolist() == [4, 4]
    """
    assert shardsim.launch(source, shardsim.newest, dp=2, exit_code=3)["findings"] == []
