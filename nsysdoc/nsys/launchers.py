"""The launchers of many-rank jobs."""

from collections.abc import Iterable, Mapping

from nsysdoc.model.record import Rank

# Innermost first: torchrun may run under mpirun, and mpirun inside a Slurm job, with one task on each node.
# A batch script has SLURM_PROCID too, but only a step that srun started has SLURM_STEP_NUM_TASKS.
_LAUNCHERS = (
    ("torchrun", "RANK", "WORLD_SIZE"),
    ("Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MPICH", "PMI_RANK", "PMI_SIZE"),
    ("Slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_ON_NODE = {"torchrun": "LOCAL_WORLD_SIZE", "Open MPI": "OMPI_COMM_WORLD_LOCAL_SIZE", "MPICH": "MPI_LOCALNRANKS"}


def rank_of(environment: Mapping[str, str]) -> Rank | None:
    if environment.get("SLURM_STEP_ID", "").isdecimal() and len(environment["SLURM_STEP_ID"]) < 10:  # not a shell's
        environment = {"SLURM_STEP_NUM_TASKS": environment.get("SLURM_NTASKS", ""), **environment}
    ranks = [
        Rank(launcher, int(environment[rank]), int(environment[size]))
        for launcher, rank, size in _LAUNCHERS
        if all(environment.get(name, "").isdecimal() and len(environment[name]) < 10 for name in (rank, size))
    ]
    return innermost(ranks)


def rank_by_node(environment: Mapping[str, str], ranks_here: int) -> Rank | None:
    """Lightning gives no RANK, but each process's node and its place on it."""
    numbers = [environment.get(name, "") for name in ("NODE_RANK", "LOCAL_RANK", "WORLD_SIZE")]
    if not all(number.isdecimal() and len(number) < 10 for number in numbers):
        return None
    node, local, size = map(int, numbers)
    return Rank("torchrun", node * ranks_here + local, size)


def job_words(environment: Mapping[str, str]) -> list[str]:
    """What all ranks of one job have in common, on any node. MASTER_ADDR may be spelt differently on each."""
    return [
        environment.get(name, "") for name in ("MASTER_PORT", "TORCHELASTIC_RUN_ID", "SLURM_JOB_ID", "PMIX_NAMESPACE")
    ]


def rank_variable(rank: Rank) -> str:
    return next(variable for launcher, variable, _ in _LAUNCHERS if launcher == rank.launcher)


def innermost(ranks: Iterable[Rank]) -> Rank | None:
    """A pod may have a RANK of its own, which counts nodes: the ranks that are started in it are more."""
    order = [launcher for launcher, *_ in _LAUNCHERS]
    return min(ranks, key=lambda rank: (rank.size < 2, order.index(rank.launcher), -rank.size), default=None)


def ranks_on_node(rank: Rank, environment: Mapping[str, str]) -> int | None:
    """Where the launcher does not say, all of them; unless something shows that there are other nodes."""
    stated = environment.get(_ON_NODE.get(rank.launcher, ""), "")
    if stated.isdecimal() and len(stated) < 10:
        return int(stated)
    local = environment.get("MASTER_ADDR", "localhost") in ("localhost", "127.0.0.1")
    return rank.size if local and environment.get("SLURM_NNODES", "1") == "1" else None
