"""Real nsys, failing before the app starts."""

import os
import subprocess

import pytest
from lab import members, need

pytestmark = pytest.mark.recorded


def first(answer):
    return answer["findings"][0]


def test_nvml_that_blocks_sigchld(lab):
    lab.nvml("BLOCK")
    answer = lab.diagnose()
    assert (answer["verdict"], answer["phase"]) == ("hang", "agent-start")
    assert (first(answer)["id"], first(answer)["confidence"]) == ("on-exit-never-fires", "confirmed")
    assert "vgpu/libnvidia-ml.so.1 blocks SIGCHLD" in first(answer)["title"]
    assert "time limit" not in answer["summary"]
    assert answer["app_runs"] == 1
    lab.assert_cured(answer)
    files = members(lab.cwd / answer["bundle"])
    assert b"pending   SIGCHLD" in files["trials/01/snapshot.txt"]
    assert b"+ 100iwef   global" in files["trials/02/nvlog.config"]
    assert any(b"quadd_common_core" in data for name, data in files.items() if name.startswith("trials/02/nvlogs/"))
    assert b"perf_event_open" in files["post.md"]


def test_the_one_preload_of_three_that_swallows_sigchld(lab):
    libraries = [lab.build("preload.c", f"lib{name}.so", *flags) for name, *flags in (["a"], ["b", "-DSWALLOW"], ["c"])]
    lab.env["LD_PRELOAD"] = ":".join(libraries)
    lab.app("import os; assert 'libb.so' in os.environ['LD_PRELOAD']; print('APP_RAN')")
    answer = lab.diagnose()
    assert answer["culprits"] == [f"LD_PRELOAD={libraries[1]}"]
    assert first(answer)["title"].startswith(f"{libraries[1]} withholds SIGCHLD")
    lab.assert_cured(answer)


def test_preload_that_starts_a_thread(lab):
    lab.env["LD_PRELOAD"] = lab.build("preload.c", "libagent.so", "-DTHREAD")
    answer = lab.diagnose()
    assert (answer["verdict"], first(answer)["id"]) == ("failure", "preload-breaks-launcher")
    lab.assert_cured(answer)


def test_damaged_state_file_is_left_as_it_is(lab):
    lab.damage_state()
    answer = lab.diagnose()
    assert (answer["verdict"], first(answer)["id"]) == ("hang", "state-file-damaged")
    assert os.path.getsize(answer["culprits"][0]) == 0
    lab.assert_cured(answer)


def test_lock_held_by_a_stopped_process_which_survives(lab):
    holder = lab.hold_lock()
    answer = lab.diagnose()
    assert f"{holder.pid}, which is stopped, holds the lock" in first(answer)["title"]
    assert holder.poll() is None
    lab.assert_cured(answer)


def test_df_that_never_returns(lab):
    lab.script("df", "exec sleep 600")
    lab.app(f"import os; assert os.environ['PATH'].startswith({str(lab.bin)!r}); print('APP_RAN')")
    answer = lab.diagnose()
    assert (answer["phase"], answer["culprits"]) == ("preflight", ["df"])
    lab.assert_cured(answer)


def test_loopback_down(lab):
    lab.prefix = [need("unshare"), "--net", *(["--map-root-user"] if os.getuid() else [])]
    if subprocess.run([*lab.prefix, "true"]).returncode:
        pytest.skip("network namespaces are not allowed here")
    answer = lab.diagnose()
    assert (answer["phase"], first(answer)["id"], answer["fix"]) == ("agent-connect", "loopback-unreachable", None)


def test_a_preload_that_refuses_connections_is_not_taken_for_loopback(lab):
    lab.env["LD_PRELOAD"] = lab.build("preload.c", "libproxy.so", "-DREFUSE")
    answer = lab.diagnose("nsys", "profile", "-t", "cuda", "python", "main.py")
    assert (answer["verdict"], answer["culprits"]) == ("failure", [f"LD_PRELOAD={lab.env['LD_PRELOAD']}"])
    lab.assert_cured(answer)


def test_missing_tmpdir(lab):
    lab.env["TMPDIR"] = str(lab.root / "gone")
    answer = lab.diagnose()
    assert (answer["verdict"], first(answer)["id"]) == ("failure", "tmpdir-unusable")
    lab.assert_cured(answer)


@pytest.mark.parametrize(
    ("folder", "finding"), [("/dev/shm", "shm-unwritable"), ("/tmp", "tmp-unwritable")], ids=["shm", "tmp"]
)
def test_a_read_only_folder_that_nsys_needs(lab, folder, finding):
    lab.mount(
        f"mount --bind {lab.root} {lab.root}", f"mount --rbind {folder} {folder}", f"mount -o remount,bind,ro {folder}"
    )
    answer = lab.diagnose()
    assert (answer["verdict"], first(answer)["id"], answer["culprits"]) == ("failure", finding, [folder])


def test_state_folder_that_may_not_be_written(lab):
    (lab.tmp / "nvidia").mkdir(0o555)
    if os.getuid() == 0:
        os.chown(lab.tmp / "nvidia", 65534, 65534)
        lab.prefix = [need("setpriv"), "--bounding-set=-dac_override,-fowner,-chown"]
    answer = lab.diagnose()
    assert (answer["verdict"], first(answer)["id"]) == ("failure", "state-folder-foreign")
    lab.assert_cured(answer)


def test_one_cure_uncovers_a_second_fault(lab):
    lab.damage_state()
    lab.nvml("BLOCK")
    answer = lab.diagnose()
    assert [finding["id"] for finding in answer["findings"]] == ["state-file-damaged", "on-exit-never-fires"]
    lab.assert_cured(answer)


@pytest.mark.parametrize(
    ("typed", "finding", "named", "kept"),
    [
        (["\u2013trace=cuda"], "mangled-flag", "\u2013trace=cuda", "-t cuda"),
        (["-", "t", "cuda,", "nvtx"], "mangled-flag", "- t cuda, nvtx", "-t cuda,nvtx"),
        (["--no-such-thing=1", "-tcuda"], "unknown-flag", "--no-such-thing", "-tcuda"),
        (["--cuda-graph-trase=node"], "unknown-flag", "--cuda-graph-trase", "--cuda-graph-trace=node"),
        (["-t", "cdua"], "refused-value", "cdua", "-t cuda "),
        (["--dur", "5"], "unknown-flag", "--dur", "--duration=5"),
        (["--trace", "cuda,telepathy"], "refused-value", "telepathy", "-t cuda "),
    ],
    ids=["en-dash", "spaces", "unknown", "mistyped", "mistyped-tracer", "ambiguous", "unknown-tracer"],
)
def test_flags_that_nsys_refuses_are_named(lab, typed, finding, named, kept):
    answer = lab.diagnose("nsys", "profile", *typed, "python", "main.py")
    assert (answer["verdict"], first(answer)["id"]) == ("failure", finding)
    assert named in first(answer)["title"]
    assert kept in answer["fix"]["command"]
    assert bool(answer["fix"]["loses"]) == (named in ("--no-such-thing", "telepathy"))
    lab.assert_cured(answer)
