"""Runs inside the user's Python, of any version, in the later trials of a job whose stacks could not be read.

Under Yama only an ancestor may read a process, unless that names another; py-spy is a child of nsysdoc.
"""

import os
import sys


def _allow() -> None:
    import ctypes

    set_ptracer = 0x59616D61
    ctypes.CDLL(None).prctl(set_ptracer, ctypes.c_ulong(int(os.environ["NSYSDOC_READER"])), 0, 0, 0)


def _start() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    try:
        _allow()
        os.register_at_fork(after_in_child=_allow)
    except (ImportError, AttributeError, KeyError):
        pass
    own = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")  # the user's, which this one has stood in front of
    except ModuleNotFoundError:
        sys.modules["sitecustomize"] = own


if __name__ == "sitecustomize":
    _start()
