"""Many ranks, under real Open MPI."""

import subprocess

import pytest
from lab import NSYSDOC, PROFILE, members, need, wait_until

from nsysdoc.model.units import spans
from nsysdoc.nsys.launchers import rank_of

COUNTS = "import os; open('../ran', 'a').write(os.environ['OMPI_COMM_WORLD_RANK'])"


@pytest.fixture
def mpirun(lab):
    lab.env |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    return [need("mpirun"), "--oversubscribe", "--bind-to", "none", "-n", "3"]


def names(lab, pattern):
    return sorted(path.name for path in lab.cwd.glob(pattern))


def test_each_rank_writes_its_own_report(lab, mpirun):
    ran = lab.run([*mpirun, *NSYSDOC, *PROFILE, "-o", "r%q{OMPI_COMM_WORLD_RANK}_%p", "python", "main.py"])
    assert (ran.code, ran.out.count("APP_RAN"), "nsysdoc" in ran.err) == (0, 3, False)
    assert [name.split("_")[0] for name in names(lab, "r*_[0-9]*.nsys-rep")] == ["r0", "r1", "r2"]


def test_mpirun_as_the_app_is_not_taken_for_a_server(lab, mpirun):
    answer = lab.diagnose(*mpirun, "sleep", "4")
    assert (answer["verdict"], answer["trials"][0]["exit_code"]) == ("healthy", 0)
    assert lab.nsysdoc(*PROFILE, "-o", "all", *mpirun, "true").code == 0
    assert names(lab, "*.nsys-rep") == ["all.nsys-rep"]


@pytest.mark.parametrize("words", ["profile --always-bundle -o r%p", "diagnose --bundle . -- nsys profile"])
def test_the_odd_rank_is_named_and_no_rank_runs_twice(lab, mpirun, words):
    library = lab.build("preload.c", "libfoo.so", "-DSWALLOW")
    lab.app(COUNTS)
    lab.script("rank", f'[ "$OMPI_COMM_WORLD_RANK" = 1 ] && export LD_PRELOAD={library}\n"$@" || true')
    lab.run([*mpirun, "rank", *NSYSDOC, *words.split(), *PROFILE[1:], "python", "main.py"])
    assert sorted((lab.root / "ran").read_text()) == ["0", "2"]
    bundles = names(lab, "nsysdoc-*-rank?.tar.gz")
    ran = lab.nsysdoc("explain", *bundles)
    assert (ran.code, len(bundles)) == (1, 3)
    assert ran.out.splitlines()[0][2:] == "rank 1 hung in agent-start; only there is <home>/libfoo.so preloaded"
    groups = lab.nsysdoc("explain", "--json", *bundles).json["groups"]
    assert [(group["ranks"], group["odd"]) for group in groups] == [([1], True), ([0, 2], False)]
    assert groups[0]["hosts"] == groups[1]["hosts"]


def test_a_job_that_one_rank_aborts_keeps_the_other_reports(lab, mpirun):
    lab.app(
        "import os, time\nrank = os.environ['OMPI_COMM_WORLD_RANK']\nopen('../up' + rank, 'w')\n"
        "while rank != '0' or not all(os.path.exists(f'../up{n}') for n in '12'): time.sleep(0.1)\nraise SystemExit(3)"
    )
    assert lab.run([*mpirun, *NSYSDOC, *PROFILE, "-o", "r%q{OMPI_COMM_WORLD_RANK}", "python", "main.py"]).code == 3
    wait_until(lambda: not lab.strays())
    assert names(lab, "*.nsys-rep") == ["r0.nsys-rep", "r1.nsys-rep", "r2.nsys-rep"]


def test_one_ranks_124_costs_the_others_neither_report_nor_bundle(lab, mpirun):
    """The others wait for a rank that they cannot see, so their shorter --timeout does not end them."""
    program = lab.build(
        "../jobs/mpi_skips.c", "skips", *subprocess.check_output([need("mpicc"), "--showme"], text=True).split()[1:]
    )
    lab.script("rank", f'exec {" ".join(NSYSDOC)} profile --timeout $((OMPI_COMM_WORLD_RANK == 1 ? 12 : 6)) "$@"')
    assert (
        lab.run([*mpirun, "rank", *PROFILE[1:], "-t", "nvtx", "-o", "r%q{OMPI_COMM_WORLD_RANK}", program]).code == 124
    )
    wait_until(lambda: not lab.strays())
    assert (len(lab.reports()), len(lab.bundles())) == (3, 3)
    post = members(next(lab.cwd.glob("*-rank1.tar.gz")))["post.md"].decode()
    assert "rank 1 waits for a lock" in post, post


def test_a_batch_script_is_no_rank_but_a_step_is():
    assert rank_of({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}) is None
    assert rank_of({"SLURM_PROCID": "3", "SLURM_STEP_NUM_TASKS": "8", "RANK": "0", "WORLD_SIZE": "1"}).rank == 3
    assert rank_of({"SLURM_PROCID": "1", "SLURM_NTASKS": "8", "SLURM_STEP_ID": "0"}).rank == 1
    assert spans([0, 1, 2, 3, 7, 9, 10]) == "0-3, 7, 9-10"
