"""A probe that fails or is slow costs its own evidence, and only that once."""

import threading

from lab import wait_until
from msgspec.structs import replace

from nsysdoc.config import default_settings
from nsysdoc.host.background import Unhurried
from nsysdoc.observe.loop import Observer


def test_a_failure_costs_one_field_of_one_sample():
    def flaky(sample, _):
        return replace(sample, output=6 // (sample.number - 2))

    observer = Observer([flaky, lambda sample, _: replace(sample, ready=True)], default_settings().limits.criteria())
    samples = [observer.sample().sample for _ in range(3)]
    assert [(sample.output, sample.ready) for sample in samples] == [(-6, True), (0, True), (6, True)]


def test_a_slow_answer_comes_at_a_later_asking():
    slow, answered = Unhurried(0.0), threading.Event()
    assert slow.ask(lambda: answered.wait() and "late") is slow.ask(lambda: "never begun") is None
    answered.set()
    assert wait_until(lambda: slow.ask(lambda: "next")) == "late"
    assert wait_until(lambda: slow.ask(lambda: "next")) == "next"
