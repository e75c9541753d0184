"""Reading a thread's traceback, and what cuda-gdb prints."""

from hypothesis import given
from hypothesis import strategies as st

from nsysdoc.model.stacks import Kernel, ThreadError
from nsysdoc.observe.clues import thread_error
from nsysdoc.observe.kernels import kernel_in

DIED = """step 4
Exception in thread Thread-1 (prefetch):
Traceback (most recent call last):
  File "/usr/lib/python3.11/threading.py", line 982, in run
    self._target(*self._args, **self._kwargs)
  File "/srv/app/data.py", line 25, in prefetch
    raise OSError("corrupt shard")
OSError: corrupt shard
step 5  loss 0.3
"""
ATTACHED = """\
[Switching focus to CUDA kernel 0, grid 1, block (0,0,0), thread (0,0,0), device 0, sm 124, warp 0, lane 0]
0x00007f5e in wait_for_flag<<<(1,1,1),(1,1,1)>>> (flag=0x7f00) at /srv/app/flags.cu:7
"""


def test_the_error_that_ended_a_thread():
    assert thread_error(DIED) == ThreadError("OSError: corrupt shard", "data.py:25 in prefetch")
    assert thread_error(DIED.replace("Exception in thread", "Retrying in thread")) is None


def test_the_kernel_that_runs():
    assert (kernel_in(ATTACHED), kernel_in("No CUDA kernels.\n")) == (Kernel("wait_for_flag", "flags.cu:7"), None)


@given(st.lists(st.one_of(st.text(max_size=8), st.sampled_from([*DIED.split("\n"), *ATTACHED.split("\n"), " " * 999]))))
def test_nothing_is_found_that_was_not_printed(lines):
    text = "\n".join(lines)
    assert (found := thread_error(text)) is None or found.error in text
    assert (kernel := kernel_in(text)) is None or kernel.name in text
