"""Stuck jobs under real torchrun with gloo, and real Open MPI."""

import importlib.util
import os
import subprocess
import sys
import time

import pytest
from lab import JOBS, PROFILE, members, need, torchrun

pytestmark = pytest.mark.recorded
LIGHT = ("nsys", *PROFILE, "-t", "cuda,nvtx")
TRAIN = """import os, threading, torch, torch.distributed as dist
lock = threading.Lock()
class Samples(torch.utils.data.Dataset):
    def __len__(self): return 10**7
    def __getitem__(self, index):
        if FAULT == "loader" and os.environ["RANK"] == "1" and index == 6:
            open("../started", "w"); lock.acquire(); lock.acquire()
        return torch.ones(4)
def save_checkpoint():
    open("../started", "w"); dist.barrier()
def train():
    for step, batch in enumerate(torch.utils.data.DataLoader(Samples(), num_workers=2 * (FAULT == "loader"))):
        if step == 2 and FAULT == "none": open("../started", "w")
        if step == 2 and FAULT == "skip" and dist.get_rank() == 1: save_checkpoint()
        dist.all_reduce(batch)
dist.init_process_group("gloo"); train()"""


def training(lab, fault):
    if not importlib.util.find_spec("torch"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("torch is not installed")
    lab.env["GLOO_SOCKET_IFNAME"] = "lo"
    lab.app(f"FAULT = {fault!r}\n{TRAIN}")
    return [*torchrun(2), "main.py"]


def places(answer):
    return [(group["ranks"], group["function"]) for group in answer["stuck"]]


def test_torchrun_with_a_rank_that_skips_a_collective(lab):
    answer = lab.diagnose(*LIGHT, *training(lab, "skip"))
    assert (answer["verdict"], answer["app_runs"]) == ("app-problem", 2)
    assert places(answer) == [([1], "save_checkpoint"), ([0], "train")]
    assert b"torch 2." in members(lab.cwd / answer["bundle"])["post.md"]


@pytest.mark.parametrize(
    ("fault", "verdict", "expected"),
    [("loader", "hang", [([1], "__getitem__"), ([1], "train"), ([0], "train")]), ("none", "healthy", [])],
    ids=["stuck-loader", "fast-loop"],
)
def test_attach_to_torchrun(lab, fault, verdict, expected):
    launcher = lab.start_until(training(lab, fault), lab.has_started)
    time.sleep(1)
    answer = lab.attach(launcher.pid)
    assert (answer["verdict"], places(answer)) == (verdict, expected)


def test_open_mpi_with_a_program_that_is_not_python(lab):
    need("gdb")
    subprocess.run([need("mpicc"), "-o", lab.cwd / "solver", JOBS / "mpi_skips.c", "-pthread"], check=True)
    lab.env |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    launcher = lab.start_until(
        ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", "3", "./solver"], lab.has_started
    )
    answer = lab.attach(launcher.pid)
    assert (answer["verdict"], places(answer)) == ("hang", [([1], "save_checkpoint"), ([0, 2], "main")])


def test_attach_to_sixty_four_processes(lab):
    lab.app(
        "import multiprocessing as m, threading\ndef load(n):\n    lock = threading.Lock(); lock.acquire()\n"
        "    if n == 62: open('../started', 'w')\n    lock.acquire()\nm.Pool(63).map(load, range(63), 1)"
    )
    answer = lab.attach(lab.start_until([sys.executable, "main.py"], lab.has_started).pid)
    assert (answer["verdict"], answer["stuck"][0]["function"], len(answer["stuck"][0]["pids"])) == ("hang", "load", 63)
