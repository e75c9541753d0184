"""`explain` on a real job whose rank 2 blocked in its loader until NCCL timed out, and on generated dumps."""

import json
import pickle
import re
import shutil

import generated
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lab import DATA

import nsysdoc
from nsysdoc.collectives.blame import behind

REAL = DATA / "nccl-loader"
LOG = (REAL / "job.log").read_text()


def blamed(answer):
    return answer.verdict, list(answer.stuck[0].ranks)


def on_log(folder, text):
    (folder / "job.log").write_text(text)
    return nsysdoc.explain(folder / "job.log")


@pytest.mark.parametrize("pattern", [".", "job.log", "comm_lib_trace_rank_*", "comm_lib_trace_rank_[03]"])
def test_the_rank_that_the_others_waited_for(pattern):
    answer = nsysdoc.explain([REAL] if pattern == "." else REAL.glob(pattern))
    assert blamed(answer) == ("hang", [2])
    assert "all_reduce 8" in answer.summary
    assert {(one.file, one.function) for one in answer.stuck[1:]} == {("train.py", "train")}


@pytest.mark.parametrize(
    "prefix", ["0: ", "(RayTrainWorker pid=7) ", "[pod/a/main] 2026-01-02T15:10:23.1Z ", "[default0]:"]
)
def test_a_log_as_launchers_write_it_among_much_else(tmp_path, prefix):
    lines = ["step done"] * 12_000 + LOG.splitlines() + ["cleaning up"] * 6000
    assert blamed(on_log(tmp_path, "".join(f"{prefix}{line}\r\n" for line in lines))) == ("hang", [2])


def test_a_failure_before_the_timeout_outranks_it(tmp_path):
    raised = '[rank2]:   File "/a.py", line 3, in <module>\n[rank2]: OSError: disk\n'
    answer = on_log(tmp_path, raised + LOG)
    assert (answer.verdict, answer.crash.rank, answer.crash.error) == ("failure", 2, "OSError: disk")


def test_the_log_of_a_node_on_which_all_waited_blames_nobody(tmp_path):
    own = [line for line in LOG.splitlines() if re.match(r"\[rank[01]\]", line)]
    assert on_log(tmp_path, "\n".join(own)).verdict == "inconclusive"


FAULTS = {
    "absent": "never launched",
    "kind": "broadcast in place of",
    "size": "1000x4, not 1024x4",
    "type": "Half, not Float",
    "unfinished": "never finished",
    "no-dump": "never answered",
}


@settings(max_examples=40)
@given(fault=st.sampled_from(list(FAULTS)), odd=st.integers(0, 23), as_json=st.booleans())
def test_the_odd_rank_is_found_through_the_groups(tmp_path, fault, odd, as_json):
    shutil.rmtree(tmp_path)
    tmp_path.mkdir()
    generated.write(
        tmp_path, 24, odd, fault, encode=(lambda dump: json.dumps(dump).encode()) if as_json else pickle.dumps
    )
    answer = nsysdoc.explain(tmp_path)
    assert (blamed(answer), FAULTS[fault] in answer.summary) == (("hang", [odd]), True)


def test_a_rank_that_launches_in_another_order(tmp_path):
    generated.write(tmp_path, 24, 5, "order")
    assert blamed(nsysdoc.explain(tmp_path)) == ("hang", [5])


def test_where_all_ranks_agree_none_is_blamed(tmp_path):
    generated.write(tmp_path, 16, 5, "network")
    answer = nsysdoc.explain(tmp_path)
    assert (answer.verdict, "network" in answer.findings[0].advice) == ("inconclusive", True)


def test_a_pickle_that_would_run_code_is_refused(tmp_path):
    class Runs:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "rank_0").write_bytes(pickle.dumps({"pg_config": {}, "entries": Runs()}))
    with pytest.raises(nsysdoc.BundleError, match="no plain data"):
        nsysdoc.explain(tmp_path / "rank_0")
    assert not (tmp_path / "ran").exists()


@settings(max_examples=150)
@given(at=st.integers(0, 7000), byte=st.integers(0, 255), cut=st.booleans())
def test_a_damaged_dump_does_not_hide_the_others(tmp_path, at, byte, cut):
    shutil.copytree(REAL, tmp_path, dirs_exist_ok=True)
    data = (REAL / "comm_lib_trace_rank_1").read_bytes()
    (tmp_path / "comm_lib_trace_rank_1").write_bytes(data[:at] + (b"" if cut else bytes([byte]) + data[at + 1 :]))
    assert nsysdoc.explain(tmp_path).verdict == "hang"


def test_a_member_that_is_ahead_in_one_group_is_not_the_one_behind():
    assert behind({"all": {0: 8, 1: 8, 2: 7, 3: 7}, "pair": {2: 12, 3: 11}}) == [3]
