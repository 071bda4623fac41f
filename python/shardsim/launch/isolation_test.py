"""A trial changes no real file, and sends nothing to a hub or a tracker."""

import http.server
import os
import shutil
import subprocess
import threading

import pytest

JOIN = """\
    import os, shutil, subprocess, torch.distributed as dist
    from pathlib import Path
    dist.init_process_group()
    """

# It reports as the real one does, unless it is disabled.
WANDB = """\
import os, urllib.request

run = None

def init(mode=None, **_):
    if (mode or os.environ.get("WANDB_MODE")) != "disabled":
        urllib.request.urlopen(os.environ["WANDB_BASE_URL"], b"run")
"""


def snapshot(folder):
    return {it: it.read_bytes() if it.is_file() else None for it in folder.rglob("*")}


@pytest.fixture
def server():
    """Stands for the hub and the tracker, and keeps what it is asked."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            mock.heard.append(f"{self.command} {self.path}")
            self.send_response(200)
            self.end_headers()

        do_GET = do_HEAD = do_POST = do_PUT = answer

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as mock:
        mock.heard, mock.address = [], f"http://127.0.0.1:{mock.server_port}"
        threading.Thread(target=mock.serve_forever, daemon=True).start()
        yield mock
        mock.shutdown()


@pytest.mark.parametrize("flags", [[], ["--allow-network"]])
def test_trainer_beside_its_real_checkpoints(shardsim, server, flags):
    real = shardsim.folder / "real"
    for name in ("checkpoint-1/a.bin", "checkpoint-2/model.safetensors", "model.safetensors"):
        (real / name).parent.mkdir(parents=True, exist_ok=True)
        (real / name).write_text(f"days of work in {name}")
    before = snapshot(real)
    (shardsim.folder / "wandb.py").write_text(WANDB)
    settings = 'report_to="wandb", save_total_limit=1, push_to_hub=True, hub_model_id="me/model",'
    example = (shardsim.root / "examples/scripts/trainer.py").read_text()
    source = [
        "import wandb\nwandb.init(mode='online')\n",
        example.replace("report_to=[],", settings).replace("out/trainer", "real"),
        """\
        trainer.push_to_hub()
        if trainer.is_world_process_zero():
            assert not os.path.exists("real/checkpoint-1")
            assert b"lm_head.weight" in open("real/model.safetensors", "rb").read()
        """,
    ]
    addresses = {"HF_ENDPOINT": server.address, "WANDB_BASE_URL": server.address}
    environment = os.environ | addresses | {"HF_TOKEN": "hf_of_the_test", "WANDB_MODE": "online"}
    report = shardsim.launch(source, shardsim.newest, *flags, dp=2, env=environment)
    assert (snapshot(real), server.heard) == (before, [])
    assert "nothing was pushed to the hub" in report["accommodations"]
    assert "nothing was sent to an experiment tracker" in report["accommodations"]


HARM = """\
    if dist.get_rank() == 0:
        Path("real/a").write_text("toy")
        with open("link/b", "a") as file:
            file.write("toy")
        os.rename("real/c", "real/renamed")
        shutil.rmtree("real/old")
        os.mkdir("real/old")
        subprocess.run(["rm", Path("real/d").absolute()], check=True)
        Path(os.environ["ELSEWHERE"], "e").unlink()
    dist.barrier()
    assert sorted(os.listdir("real")) == ["a", "b", "old", "renamed"]
    assert (Path("real/b").read_text(), os.listdir("real/old")) == ("realtoy", [])
    """


@pytest.mark.parametrize("is_privileged", [True, False])
def test_ranks_share_their_writes_and_no_real_file_changes(
    shardsim, cluster, tmp_path_factory, is_privileged
):
    real, elsewhere = shardsim.folder / "real", tmp_path_factory.mktemp("a, b: c")
    (real / "old").mkdir(parents=True)
    for file in (*(real / name for name in ("a", "b", "c", "d", "old/x")), elsewhere / "e"):
        file.write_text("real")
    (shardsim.folder / "link").symlink_to(real)
    before = snapshot(real) | snapshot(elsewhere)
    command = [shardsim.binary, "launch", "--dp=2", "--errors-only", shardsim.script([JOIN, HARM])]
    if is_privileged != (os.getuid() == 0):
        if is_privileged or not shutil.which("setpriv"):
            pytest.skip("it needs root and setpriv")
        command = ["setpriv", "--bounding-set=-sys_admin", *command]
    environment = cluster.environment | {"ELSEWHERE": str(elsewhere)}
    result = subprocess.run(command, cwd=shardsim.folder, env=environment, capture_output=True)
    assert result.returncode == 0, result
    assert snapshot(real) | snapshot(elsewhere) == before
    assert list(cluster.scratch.iterdir()) == []


def test_the_network_is_there_only_if_it_is_allowed(shardsim, server):
    source = [JOIN, f"import urllib.request\nurllib.request.urlopen('{server.address}/data')\n"]
    source.append("dist.barrier()")
    report = shardsim.launch_for_errors(source, dp=1, exit_code=3)
    assert ("--allow-network" in report["notes"][0], server.heard) == (True, [])
    shardsim.launch_for_errors(source, "--allow-network", dp=1)
    assert server.heard == ["GET /data"]
