"""Only who can read process 0's file gets a rank, or gives one."""

import json
import socket
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardsim.real import meeting
from shardsim.releases import SetupError


@pytest.fixture
def opened(tmp_path):
    """Process 0's side, while it waits for process 1, and its file."""
    file = tmp_path / "meeting"
    sizes = {"processes": 2, "ranks_per_machine": 2, "timeout": 60}
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(meeting.Meeting, {"file": str(file), "address": "127.0.0.1"} | sizes)
        while not file.exists():
            time.sleep(0.01)
        yield pending, file


def test_a_caller_without_the_secret_is_turned_away(opened):
    pending, file = opened
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    host, port, *_ = json.loads(file.read_text())
    for greeting in (b"GET /", meeting.GREETING.pack(b"guess", 1, 1)):
        with socket.create_connection((host, port)) as stranger:
            stranger.sendall(greeting)
            assert stranger.recv(1) == b""

    connections = meeting.connections(file, 1, 1)
    channel = next(connections)
    pending.result().take(1).send({"do": "interrupt"})
    assert channel.receive()[0] == {"do": "interrupt"}
    pending.result().close()
    assert list(connections) == []


def test_a_listener_without_the_secret_is_not_obeyed(opened, tmp_path, monkeypatch):
    pending, file = opened
    *rest, _ = json.loads(file.read_text())
    (other := tmp_path / "other").write_text(json.dumps([*rest, "00" * meeting.SECRET_BYTES]))
    monkeypatch.setattr(meeting, "SECONDS_TO_OPEN", 0)
    with pytest.raises(SetupError, match="found no word from process 0"):
        next(meeting.connections(other, 1, 1))
    pending.result().close()


def test_ranks_must_be_consecutive_on_a_machine(opened, monkeypatch):
    pending, file = opened
    monkeypatch.setattr(meeting, "SECONDS_TO_OPEN", 0)
    with pytest.raises(SetupError):
        next(meeting.connections(file, 1, 0))
    assert "process 1 has the local rank 0" in str(pending.exception())
