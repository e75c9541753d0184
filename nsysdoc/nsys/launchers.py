"""The launchers of many-rank jobs."""

from collections.abc import Mapping

from nsysdoc.model.record import Rank

# Innermost first: torchrun may run under mpirun, and mpirun inside a Slurm job.
# A batch script has SLURM_PROCID too, but only a step that srun started has SLURM_STEP_NUM_TASKS.
_LAUNCHERS = (
    ("torchrun", "RANK", "WORLD_SIZE"),
    ("Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("Slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("MPICH", "PMI_RANK", "PMI_SIZE"),
)

# They listen for their ranks, which does not make the job a server.
PROGRAMS = ("mpirun", "mpiexec", "orterun", "orted", "prterun", "prted", "mpiexec.hydra", "hydra_pmi_proxy", "srun")


def rank_of(environment: Mapping[str, str]) -> Rank | None:
    ranks = [
        Rank(launcher, int(environment[rank]), int(environment[size]))
        for launcher, rank, size in _LAUNCHERS
        if all(environment.get(name, "").isdecimal() and len(environment[name]) < 10 for name in (rank, size))
    ]
    return next((rank for rank in ranks if rank.size > 1), ranks[0] if ranks else None)
