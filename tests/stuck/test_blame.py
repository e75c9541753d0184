"""Who is named first where no native frames were read. On a GPU, rank 1 waited on a queue and rank 0 in `item()`."""

import pytest
import replay
from msgspec.structs import replace

from nsysdoc.model.terms import Wait
from nsysdoc.stuck.progress import ProgressTracker


def ranks_in_order(change, without=()):
    tracker = ProgressTracker()
    for sample in replay.record_of("gpu-attach-names-the-hang-nccl-skips").trials[0].recording.samples:
        processes = tuple(
            replace(one, threads=(change(one.rank, one.threads[0], sample.at), *one.threads[1:]))
            if one.threads and one.rank is not None
            else one
            for one in sample.processes
        )
        progress = tracker.see(replace(sample, processes=processes, **dict.fromkeys(without, ())))
    return [place.ranks[0] for place in progress.still.described().places]


def unread(rank, main, at):
    return replace(main, native=())


def both_spin(rank, main, at):
    return replace(main, native=(), wait=Wait.RUNNING, cpu=at)


@pytest.mark.parametrize("without", [(), ("nccl",), ("gpus",)])
def test_a_rank_whose_collective_cannot_end_is_not_blamed_for_spinning(without):
    assert ranks_in_order(unread, without) == [1, 0]


def test_of_two_ranks_in_long_calls_the_one_that_is_behind_comes_first():
    assert ranks_in_order(both_spin) == [1, 0]


def test_a_long_call_comes_first_if_nothing_says_that_it_waits():
    assert ranks_in_order(unread, ("nccl", "gpus")) == [0, 1]


def test_a_rank_that_is_seen_to_compute_comes_first_also_beside_a_kernel_that_spins():
    def computes(rank, main, at):
        return replace(main, native=("tokenize",) * (rank == 0))

    assert ranks_in_order(computes, ("nccl",)) == [0, 1]
