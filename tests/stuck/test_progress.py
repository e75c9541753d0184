"""What counts as still working or as stuck, on a real look that is repeated with changes."""

import replay
from msgspec.structs import replace

from nsysdoc.config import default_settings
from nsysdoc.faults.core.detector import StallDetector
from nsysdoc.model.process import Role
from nsysdoc.model.stacks import GpuUse
from nsysdoc.model.trial import StopReason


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
