"""A package that stands in for a GPU library. `python -m peers N SCRIPT` starts N ranks of a script."""

import ctypes
import gc
import mmap
import os
import subprocess
import sys
import threading
from pathlib import Path

native = ctypes.CDLL(str(Path(__file__).with_name("libpeers.so")))
rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def _meet(offset):
    with open("../board", "r+b") as board:
        arrived = (ctypes.c_char * size).from_buffer(mmap.mmap(board.fileno(), 0), offset)
    arrived[rank] = 1
    native.meet(arrived, size)


def barrier():
    _meet(0)


def all_reduce():
    _meet(100)


def begun():
    Path("../started").touch()


def collect_garbage():
    """As a thread of Ray's does while a task is pending, but often enough for every watch to catch it."""
    heap = [[] for _ in range(2_000_000)]
    while heap:
        begun()
        threading.Event().wait(0.2)
        gc.collect(), gc.collect(), gc.collect()


def decode():
    begun()
    while True:
        sum(range(100_000))
        max(range(100_000))


if __name__ == "__main__":
    Path("../board").write_bytes(bytes(200))
    ranked = ({**os.environ, "RANK": str(n), "WORLD_SIZE": sys.argv[1]} for n in range(int(sys.argv[1])))
    for process in [subprocess.Popen([sys.executable, sys.argv[2]], env=env) for env in ranked]:
        process.wait()
