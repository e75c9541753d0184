"""Recorded runs of a server that loses its engine, with more or less of that death caught by the samples."""

import itertools
import signal

import pytest
import replay
from msgspec.structs import replace

from nsysdoc.config import default_settings
from nsysdoc.experiment.verdict import diagnose

LOSES, GIVES_UP = (
    "a-server-that-fails-for-the-loss-of-its-engine",
    "a-server-that-fails-by-itself-is-not-said-to-have-lost-the-engine-that-i",
)
CAUGHT = {"signal": {"exit_status": signal.SIGKILL}, "loss": {"exit_status": None}, "nothing": None}


def caught(trial, death):
    return replace(trial, death=death and replace(trial.death, **death))


def runs():
    """Under nsys, and without."""
    return replay.record_of(LOSES).trials[:2]


def answer(*trials):
    return diagnose(replace(replay.record_of(LOSES), trials=trials), default_settings())


@pytest.mark.parametrize("seen", list(itertools.product(CAUGHT, repeat=2)), ids="-".join)
def test_what_one_run_has_missed_is_no_difference(seen):
    found = answer(*(caught(trial, CAUGHT[what]) for trial, what in zip(runs(), seen, strict=True)))
    assert (found.verdict, found.crash.signal) == ("app-problem", "SIGKILL" if "signal" in seen else None)
    assert (found.crash.error is None) == (seen != ("nothing", "nothing"))


@pytest.mark.parametrize(
    "alone", [{"exit_status": signal.SIGABRT}, {"exit_status": None, "name": "vllm::router"}], ids=["signal", "process"]
)
def test_another_death_without_nsys_is_a_difference(alone):
    traced, control = runs()
    found = answer(caught(traced, CAUGHT["signal"]), caught(control, alone))
    assert (found.verdict, found.crash.signal) == ("crash", "SIGKILL")


@pytest.mark.parametrize("seen", CAUGHT)
def test_an_error_of_the_servers_own_is_not_the_loss_of_its_engine(seen):
    assert answer(caught(runs()[0], CAUGHT[seen]), replay.record_of(GIVES_UP).trials[1]).verdict != "app-problem"


@pytest.mark.parametrize(("holds", "verdict"), [(False, "app-problem"), (True, "crash")])
def test_a_run_that_holds_crashes_cannot_have_missed_one(holds, verdict):
    traced, control = runs()
    control = replace(caught(control, CAUGHT["loss"]), plan=replace(control.plan, holds_crashes=holds))
    assert answer(caught(traced, {"exit_status": signal.SIGSEGV}), control).verdict == verdict
