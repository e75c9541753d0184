"""Python's side of tests/faults/nvtx.c."""

import contextlib
import ctypes
from pathlib import Path

_library = ctypes.CDLL(str(Path(__file__).with_name("libnvtx.so")))
cuda_thread = _library.cuda_thread


@contextlib.contextmanager
def range(name):
    _library.begin_range(name.encode())
    try:
        yield
    finally:
        _library.end_range()
