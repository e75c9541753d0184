"""What counts as still working or as stuck, on a real look that is repeated with changes."""

import pytest
import replay
from msgspec.structs import replace

from nsysdoc.config import default_settings
from nsysdoc.experiment.nodes import merged, node_look
from nsysdoc.faults.core.detector import StallDetector
from nsysdoc.model.process import Role
from nsysdoc.model.stacks import GpuUse, Obstacle
from nsysdoc.model.trial import StopReason
from nsysdoc.stuck.progress import ProgressTracker


def first_stop(faults_in_second):
    """The second at which a watch with a look in every second would end, and why."""
    samples = replay.record_of("one-long-call-with-and-without-nsys").trials[0].recording.samples
    sample = [one for one in samples if one.look][-1]
    (process,) = sample.having(Role.APP)
    main, *others = process.threads
    detector = StallDetector(default_settings().limits.criteria())
    for second in range(200):
        main = replace(main, cpu=main.cpu + 1, faults=main.faults + faults_in_second(second))
        look = replace(sample.look, number=second)
        processes = (replace(process, threads=(main, *others)),)
        if stop := detector.see(replace(sample, at=float(second), number=second, look=look, processes=processes)).stop:
            return second, stop.reason
    return None


def test_steady_work_is_watched_for_a_minute():
    assert first_stop(lambda second: 1000) == (60, StopReason.WORKING)


def test_long_steps_are_watched_until_the_next_one():
    assert first_stop(lambda second: 1000 * (second % 25 == 0)) == (75, StopReason.WORKING)


def test_a_job_that_comes_to_a_standstill_late_in_the_minute_is_not_still_working():
    assert first_stop(lambda second: 1000 * (second <= 45)) == (105, StopReason.BUSY)


def test_getting_back_pages_that_the_kernel_took_is_no_progress():
    assert first_stop(lambda second: 15 * (second % 10 == 0)) == (60, StopReason.BUSY)


def first_stall(is_idle_in_second):
    """Of a job that waits for a GPU which another job shares: the second at which it is called stuck."""
    sample = [
        one for one in replay.record_of("gpu-beside-a-busy-job-one-line").trials[0].recording.samples if one.look
    ][-1]
    (process,), (gpu,) = sample.having(Role.APP), sample.gpus
    main, *others = process.threads
    detector = StallDetector(replace(default_settings().limits, in_step=5).criteria())
    for second in range(30):
        main, look = replace(main, cpu=main.cpu + 1), replace(sample.look, number=second)
        processes = (replace(process, threads=(main, *others)),)
        gpus = (replace(gpu, uses=(GpuUse(process.pid, 0 if is_idle_in_second(second) else 50),)),)
        seen = replace(sample, at=float(second), number=second, look=look, processes=processes, gpus=gpus)
        if detector.see(seen).stall:
            return second
    return None


def test_one_odd_look_does_not_turn_a_long_wait_into_a_hang():
    assert first_stall(lambda second: second % 10 == 9) is None


def test_a_long_wait_that_is_seen_twice_to_have_no_end_is_a_hang():
    assert first_stall(lambda second: second >= 9) == 10


def unread(sample, pid):
    """As a look is when py-spy has failed on one process."""
    (process,) = (one for one in sample.processes if one.pid == pid)
    threads = tuple(replace(thread, frames=()) for thread in process.threads)
    failed = replace(process, threads=threads, obstacle=Obstacle.UNREADABLE)
    processes = tuple(failed if one is process else one for one in sample.processes)
    return replace(sample, processes=processes, look=replace(sample.look, whole=False))


def computing(sample, pid, second, lines_on):
    """The look at that second, if the main thread of this process computes all the time, and is so many lines on."""
    (process,) = (one for one in sample.processes if one.pid == pid)
    main, *others = process.threads
    top = replace(main.frames[0], line=main.frames[0].line + lines_on)
    main = replace(main, cpu=main.cpu + second, frames=(top, *main.frames[1:]))
    processes = tuple(replace(one, threads=(main, *others)) if one is process else one for one in sample.processes)
    return replace(
        sample, at=float(second), number=second, look=replace(sample.look, number=second), processes=processes
    )


def stalls_when(sample, pid, is_unread, line_at=lambda second: 0):
    """The seconds at which the job is called stuck."""
    detector, found = StallDetector(replace(default_settings().limits, in_step=4).criteria()), []
    for second in range(12):
        seen = computing(sample, pid, second, line_at(second))
        found += [second] * bool(detector.see(unread(seen, pid) if is_unread(second) else seen).stall)
    return found


def last_whole_look(name):
    return [one for one in replay.record_of(name).trials[0].recording.samples if one.look and one.look.whole][-1]


def test_failed_readings_of_a_spinning_process_do_not_hide_a_hang_beside_it():
    sample = last_whole_look("a-stopped-detokenizer-beside-a-scheduler-that-spins")
    (scheduler,) = (one for one in sample.processes if one.name.startswith("sglang::sched"))
    assert stalls_when(sample, scheduler.pid, lambda second: second % 3 == 2, lambda second: second) == [*range(4, 12)]


def test_a_lead_that_moves_between_failed_readings_is_not_stuck():
    sample = last_whole_look("gpu-beside-a-busy-job-one-line")
    (process,), (gpu,) = sample.having(Role.APP), sample.gpus
    sample = replace(sample, gpus=(replace(gpu, uses=(GpuUse(process.pid, 0),)),))
    assert stalls_when(sample, process.pid, lambda second: second % 2 and second > 2, lambda second: second // 4) == []
    assert stalls_when(sample, process.pid, lambda second: second % 2 and second > 2) == [*range(4, 12)]


def test_looks_that_failed_do_not_make_a_hang_by_lasting():
    sample = last_whole_look("a-stopped-detokenizer-beside-a-scheduler-that-spins")
    (scheduler,) = (one for one in sample.processes if one.name.startswith("sglang::sched"))
    assert stalls_when(sample, scheduler.pid, lambda second: second > 2, lambda second: second) == []


def test_a_failed_reading_on_a_node_does_not_hide_the_hang_of_the_whole_job():
    record = replay.record_of("stuck-odd-rank")
    recording = record.trials[0].recording
    late = [one for one in recording.samples if one.look][-2]
    failed = unread(late, next(one.pid for one in late.processes if one.rank == 0))
    recording = replace(recording, samples=tuple(failed if one is late else one for one in recording.samples))
    node = node_look(replace(record, trials=(replace(record.trials[0], recording=recording),)))
    assert merged([node], recording.criteria).trials[0].stall.kind == "stuck"


@pytest.mark.parametrize(("lines_on", "moved_at"), [(1, 6.0), (0, None)])
def test_an_advance_across_a_failed_reading_counts_live_and_in_the_thinned_recording(lines_on, moved_at):
    sample = last_whole_look("one-long-call-with-and-without-nsys")
    (process,) = sample.having(Role.APP)
    *looks, last = (computing(sample, process.pid, second, lines_on * (second == 6)) for second in range(7))
    looks = [*looks[:-1], unread(looks[-1], process.pid), last]
    live, again = ProgressTracker(), ProgressTracker()
    assert [live.see(one) for one in looks][-1].moved_at == moved_at
    assert [again.see(one) for one in looks if one.number in live.relied_on][-1].moved_at == moved_at


def test_a_librarys_chore_is_no_progress_and_yet_ends_a_standstill():
    samples = replay.record_of("a-librarys-thread-beside-a-waiting-lead-chore").trials[0].recording.samples
    seen = list(map(ProgressTracker().see, samples))
    chores = [one for one in seen if any(path.by_a_chore for path in one.paths.values())]
    assert {(one.moving, one.still) for one in chores} == {(False, None)}
    assert seen[-1].moved_at is None
