"""The script of each rank under pytest_plugin.py, which has left a test in the folder given."""

import os
import pickle
import sys
from pathlib import Path

import deepspeed  # noqa: F401  # Named here, it is imported once for all ranks.

from shardsim.patching import passed_on

folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
with open(folder / "test", "rb") as file:
    sys.path[:], working_folder = pickle.load(file)
    os.chdir(working_folder)
    test, rendezvous = pickle.load(file)
ranks, port = int(os.environ["WORLD_SIZE"]), os.environ["MASTER_PORT"]
if reason := passed_on(test._dist_run, rank, ranks, port, *rendezvous):
    (folder / f"skipped-{rank}").write_text(reason)
