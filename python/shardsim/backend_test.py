"""The back end of torch.distributed, as a script meets it."""

import pytest

JOIN = """\
    import os, torch, torch.distributed as dist
    dist.init_process_group("nccl")
    rank, size = dist.get_rank(), dist.get_world_size()
    """

EVERY_COLLECTIVE = """\
    def own(r, dtype=torch.float32):
        return (torch.arange(size * 2) + 10 * r).to(dtype)

    def same(found, expected):
        assert torch.equal(found, expected), (found, expected)

    for dtype in (torch.float32, torch.float64, torch.bfloat16, torch.float16, torch.int64):
        terms = torch.stack([own(r, dtype) for r in range(size)])
        total = terms.sum(0)
        dist.broadcast(x := own(rank, dtype), 3)
        same(x, terms[3])
        dist.all_reduce(x := own(rank, dtype))
        same(x, total)
        dist.all_reduce(x := own(rank, dtype), dist.ReduceOp.MAX)
        same(x, terms[-1])
        dist.reduce(x := own(rank, dtype), 2)
        same(x, total if rank == 2 else terms[rank])
        dist.all_gather(parts := [torch.empty_like(x) for _ in terms], terms[rank])
        same(torch.stack(parts), terms)
        dist.all_gather_into_tensor(x := torch.empty_like(terms), terms[rank], async_op=True).wait()
        same(x, terms)
        dist.reduce_scatter_tensor(x := total.new_empty(2), terms[rank])
        same(x, total.view(size, 2)[rank])
        dist.all_to_all_single(x := torch.empty_like(total), terms[rank])
        same(x.view(size, 2), terms.view(size, size, 2)[:, rank])

    in_place = torch.zeros(size)
    in_place[rank] = rank
    dist.all_gather_into_tensor(in_place, in_place[rank : rank + 1])
    same(in_place, torch.arange(size).float())

    sent = torch.full([sum(range(size))], float(rank))
    dist.all_to_all_single(x := torch.empty(rank * size), sent, [rank] * size, list(range(size)))
    same(x, torch.arange(size).float().repeat_interleave(rank))

    pair = [torch.ones(3), torch.ones(())]
    dist.all_reduce_coalesced(pair)
    same(torch.hstack(pair), torch.full([4], float(size)))
    with dist._coalescing_manager(async_ops=True) as manager:
        for each in pair:
            dist.all_reduce(each)
    manager.wait()
    same(torch.hstack(pair), torch.full([4], float(size * size)))

    dist.all_gather_object(objects := [None] * size, "x" * rank)
    assert objects == ["x" * r for r in range(size)]
    dist.broadcast_object_list(objects := [{"from": rank}], 1)
    assert objects == [{"from": 1}]
    dist.scatter_object_list(objects, list(range(size)) if rank == 0 else None)
    assert objects == [rank]
    dist.gather_object(-rank, objects := [None] * size if rank == 0 else None)
    assert rank != 0 or objects == [-r for r in range(size)]

    for members in ([0, 2, 4], [0, 1, 4], [3]):
        group = dist.new_group(members, backend="gloo")
        if rank in members:
            dist.all_reduce(x := torch.tensor(float(rank)), group=group)
            assert x == sum(members)

    sending = dist.isend(own(rank), (rank + 1) % size)
    dist.recv(x := torch.empty(size * 2), (rank - 1) % size)
    sending.wait()
    same(x, own((rank - 1) % size))
    dist.barrier()
    """


def test_every_collective_gives_what_it_is_defined_to(shardsim):
    report = shardsim.launch([JOIN, EVERY_COLLECTIVE], "--ranks-per-node", 2, dp=5)
    assert report["checks"]["collectives"] > 5 * 50
    assert report["traffic"]["cross_node_bytes"] > 0
    assert "the simulator took the place of the nccl back end" in report["accommodations"]


@pytest.mark.parametrize(("seed", "is_poison"), [(0, "x.isnan()"), (1, "(x > 1e36)")])
def test_fresh_memory_and_an_output_before_its_wait_are_poison(shardsim, seed, is_poison):
    source = f"""\
        x = torch.empty(size)
        assert {is_poison}.all()
        work = dist.all_gather_into_tensor(x.zero_(), torch.ones(1), async_op=True)
        assert {is_poison}.all()
        work.wait()
        assert (x == 1).all()
        """
    assert shardsim.launch([JOIN, source], "--seed", seed)["verdict"] == "pass"


def test_an_input_that_changes_in_flight_is_a_finding(shardsim):
    source = """\
        work = dist.all_gather_into_tensor(torch.empty(size), x := torch.ones(1), async_op=True)
        if rank == 2:
            x += 1
        work.wait()
        """
    (finding,) = shardsim.launch([JOIN, source], exit_code=1)["findings"]
    assert (finding["check"], finding["ranks"]) == ("buffers", [2])
    assert "train.py:7" in finding["message"]


def test_a_size_that_differs_is_blamed_on_the_odd_rank(shardsim):
    source = "dist.all_reduce(torch.ones(3 + (rank == 1)))"
    (finding,) = shardsim.launch([JOIN, source], exit_code=1)["findings"]
    assert (finding["check"], finding["ranks"]) == ("collectives", [1])
    assert "count 4" in finding["message"]


def test_the_simulator_stands_in_for_ranks_that_do_not_run(shardsim):
    source = """\
        dist.all_gather_into_tensor(x := torch.empty(size), torch.tensor([float(rank)]))
        assert x.tolist() == [0] * 700 + [700] * 1348
        """
    report = shardsim.launch([JOIN, source], "--ranks", 700, dp=2048, exit_code=3)
    assert (report["real_ranks"], report["findings"]) == ([0, 700], [])
    assert "values were not checked" in report["notes"][0]


def test_what_a_script_does_on_a_gpu_stays_on_the_cpu(shardsim):
    source = """\
        from torch.utils.checkpoint import checkpoint
        torch.save(torch.ones(2), f"{rank}.pt")
        x = torch.load(f"{rank}.pt", map_location=f"cuda:{rank}").requires_grad_()
        torch.cuda.set_rng_state(torch.cuda.get_rng_state())
        scaled = checkpoint(lambda x: x * x.new_ones(2, device="cuda"), x, use_reentrant=False)
        scaled.sum().backward()
        with torch.autocast("cuda", torch.bfloat16):
            assert torch.nn.Linear(2, 2)(x).dtype == torch.bfloat16
        dist.barrier(device_ids=[rank])
        """
    report = shardsim.launch([JOIN, source])
    assert "what the script put on a GPU stayed on the CPU" in report["accommodations"]


def test_distributed_data_parallel_averages_its_gradients(shardsim):
    source = """\
        layer = torch.nn.Linear(1, 1).cuda()
        model = torch.nn.parallel.DistributedDataParallel(layer, device_ids=[rank])
        for _ in range(3):
            model.zero_grad()
            model(torch.tensor([float(rank)]).to(rank)).backward()
            assert layer.weight.grad == 1.5
        """
    assert shardsim.launch([JOIN, source])["verdict"] == "pass"
