"""Reading source lines, and what nvidia-smi and NCCL print."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from nsysdoc.stuck.loops import loop_at

from nsysdoc.model.stacks import Gpu, Launched
from nsysdoc.observe.gpu import states
from nsysdoc.observe.nccl import mismatches

RAS = """#0-0 (1b2c) MISMATCH
  Communicator ranks have different AllGather operation counts
  5 ranks have launched up to operation 90
  2 ranks have launched up to operation 89
  Rank 3 -- GPU 3 managed by process 11 on node 127.0.0.1
  Rank 6 -- GPU 6 managed by process 12 on node 127.0.0.1
  Rank 7 has not launched any operations -- GPU 7 managed by process 13 on node 127.0.0.1
#0-1 (3d4e) INCOMPLETE
  Rank 2 -- GPU 2 managed by process 14 on node 127.0.0.1
"""


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        ("while True:\n  log.info('up %s', now())\n  sleep(5)", "heartbeat"),
        ("while not stop.wait(5): print('alive')", "heartbeat"),
        ("while not path.exists():\n  sleep(1)", "poll"),
        ("while True:\n  if client.ready(): break\n  print(f'waiting {n}')\n  sleep(1)", "poll"),
        ("while True:\n  try: connect(); break\n  except OSError: pass\n  sleep(1)", "poll"),
        ("while not done:\n  done = env.step()\n  print(env.reward)\n  sleep(1)", "periodic"),
        ("while True:\n  metrics.push()\n  sleep(1)", "periodic"),
        ("while time.time() < end:\n  sleep(1)", "bounded"),
        ("while True:\n  if step >= 9: break\n  sleep(1)", "bounded"),
        ("while True:\n  for item in items:\n    sleep(1)", "bounded"),
        ("while True:\n  def rest():\n    sleep(1)", None),
        ("while x: pass\nsleep(1)", None),
    ],
)
def test_the_loop_around_the_last_line(source, kind):
    lines = ["def run():", *(f"\t{line}" for line in source.split("\n")), "", "other()"]
    assert loop_at(lines, len(lines) - 2)[0] == kind


@given(
    st.lists(st.sampled_from(["while x:", " for a in b:", "  sleep(1)", "def f(", ")", "'''", "\0", "\twhile", "#"])),
    st.integers(-2, 12),
)
def test_any_source_gives_a_loop_that_begins_above_or_none(lines, number):
    kind, start = loop_at(lines, number)
    assert 0 < start <= number if kind else start == 0


def test_nccl_names_the_ranks_that_are_behind():
    assert mismatches(RAS) == (
        Launched("AllGather", 90, 5),
        Launched("AllGather", 89, 2, (3, 6)),
        Launched("AllGather", 0, 1, (7,)),
    )


def test_only_the_jobs_gpus_count_and_one_that_cannot_tell_is_left_out():
    said = "0, GPU-aa, 100, 0, 121.5, 700.00\n1, GPU-bb, 100, 0, 420.1, 700.00\n2, GPU-cc, [N/A], [N/A], [N/A], [N/A]\n"
    assert [gpu.works for gpu in states(said, ())] == [False, True]
    assert states(said, {"0"}) == states(said, {"GPU-a"}) == (Gpu(0, 100, 0, 17),)


@given(st.lists(st.one_of(st.text(max_size=8), st.sampled_from([*RAS.split("\n"), "9" * 5000]))))
def test_no_output_of_a_tool_breaks_its_parser(lines):
    text = "\n".join(lines)
    assert all(group.operation for group in mismatches(text))
    assert states(text, ()) == ()
