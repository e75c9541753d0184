"""What counts as still working, on a real look at a thread in one long call, repeated with changes."""

import replay
from msgspec.structs import replace

from nsysdoc.config import default_settings
from nsysdoc.faults.core.detector import StallDetector
from nsysdoc.model.process import Role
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
