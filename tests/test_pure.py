"""Properties of the parsers, the shell line and the reducer."""

import math
import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nsysdoc.config import default_settings, settings_with
from nsysdoc.errors import ConfigError
from nsysdoc.experiment.reduce import smallest
from nsysdoc.host.installs import known_flags
from nsysdoc.model.command import Change, Command, Edit
from nsysdoc.nsys import flags, line
from nsysdoc.nsys.log import LogReader

HEADER = "I10:00:00.000|{}|PID    7|TID 7|a.cpp:1[operator()]:{}"
words = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), max_size=8)


@given(st.integers(1, 200), st.data())
def test_the_reducer_finds_exactly_what_is_needed_in_few_tests(count, data):
    needed = data.draw(st.sets(st.integers(0, count - 1), min_size=1, max_size=3))
    asked = set()
    found = smallest(range(count), lambda part: asked.add(part) or needed <= set(part))
    assert set(found) == needed
    assert len(asked) <= len(needed) * (math.log2(count) + 3)


@given(st.sets(st.frozensets(st.integers(0, 5), min_size=1)), st.booleans())
def test_the_reducer_is_sound_when_nothing_is_monotonic(enough, first_likely):
    enough.add(frozenset(range(6)))
    found = frozenset(smallest(range(6), lambda part: frozenset(part) in enough, first_likely=first_likely))
    assert found in enough
    assert not any(found - {item} in enough for item in found)


def test_the_reducer_prefers_two_early_items_to_a_late_one():
    assert smallest("abcd", lambda part: "d" in part or {"a", "c"} <= set(part)) == ("a", "c")


@given(st.lists(st.tuples(st.sampled_from("tsoyd"), st.sampled_from(["cuda", "5", "a=b", "x y"]), st.integers(0, 3))))
def test_every_spelling_reads_the_same(chosen):
    typed = []
    for letter, value, way in chosen:
        name = flags.SHORT[letter]
        typed += [[f"-{letter}", value], [f"-{letter}{value}"], [f"--{name}", value], [f"--{name}={value}"]][way]
    parsed, app = flags.parse([*typed, "python", "-t", "x"])
    assert [(flag.name, flag.value, flag.mangled) for flag in parsed] == [
        (flags.SHORT[c], v, False) for c, v, _ in chosen
    ]
    assert app == ("python", "-t", "x")


@given(
    st.lists(st.one_of(words, st.sampled_from(["-", "-t", "\u2013", "\u2014trace", "--x", "cuda,", "-\u00a0", "--="])))
)
def test_parsing_loses_no_word(typed):
    parsed, app = flags.parse(typed)
    kept = [*(word for flag in parsed for word in flag.words), *app]
    assert [word for word in kept if word != "--"] == [word for word in typed if word != "--"]


@pytest.mark.parametrize(
    "typed", ["\u2013trace=cuda", "\u2014trace cuda", "- t cuda", "-trace=cuda", "-t=cuda", "-t \u201ccuda\u201d"]
)
def test_mangled_flags_are_recognised(typed):
    (flag,), app = flags.parse([*typed.split(" "), "app"])
    assert (flag.name, flag.value, flag.mangled, app) == ("trace", "cuda", True, ("app",))


def test_the_flags_of_this_nsys_are_read_from_its_help(nsys):
    assert {"trace", "cpuctxsw", "nvtx-domain-include", "nvtx-domain-exclude"} <= set(known_flags(nsys))


@settings(max_examples=60)
@given(st.lists(words, max_size=3), words, st.sampled_from([Edit.HIDE, Edit.DROP]))
def test_the_pasted_line_does_what_the_trial_did(tmp_path, arguments, value, edit):
    fake = tmp_path / "shows its input"
    fake.write_text('#!/bin/sh\nprintf "%s\\0" "${SECRET-unset}" "${KEPT-unset}" "$@"\n')
    fake.chmod(0o755)
    environment = {"PATH": os.defpath, "SECRET": value, "KEPT": value}
    command = Command(str(fake), app=("app", *arguments), assignments=(f"KEPT={value}",))
    built = line.build(command, (Change(edit, "SECRET"),), environment, "/tmp")
    argv, env = built.resolve(environment, "")
    assert built.text().isprintable()
    assert subprocess.check_output(["bash", "-c", built.text()], env=environment) == subprocess.check_output(
        argv, env=env
    )


@given(
    st.lists(
        st.one_of(st.text(), st.builds(HEADER.format, st.sampled_from(["quadd_agent_controller", "x"]), st.text()))
    )
)
def test_no_log_text_breaks_the_reader_or_fakes_a_milestone(lines):
    reader = LogReader()
    for text in (
        *lines,
        HEADER.format("x", "K=State transits: A->Collection"),
        "process_exit {",
        "Launch agent with 75",
    ):
        reader.feed(text)
    assert (reader.phase, reader.app_ended) == (None, False)


def test_a_config_overrides_single_keys(tmp_path):
    (tmp_path / "mine.yaml").write_bytes("limits:\r\n  quiet: 99\r\n".encode("utf-8-sig"))
    settings = settings_with(tmp_path / "mine.yaml")
    assert (settings.limits.quiet, settings.limits.busy) == (99, default_settings().limits.busy)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("limits: {quite: 1}", "limits: unknown key `quite`"),
        ("limits: {quiet: -1}", "limits.quiet: Expected `float` > 0"),
        ("tracers: {osrt: {cost: low}}", "tracers.osrt.cost"),
        ("budget: 1\nbudget: 2", "line 2: the key `budget` stands twice"),
        ("limits:\n\tquiet: 1", "line 2"),
        ("- a", "expected `key: value`"),
        ("a: " + "[" * 5000, "nested more than"),
        ("a: &x [1]\nb: *x", "aliases"),
        ("#" * 70_000, "larger than"),
    ],
    ids=range(9),
)
def test_a_bad_config_names_file_and_key(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(ConfigError, match=r"mine\.yaml") as caught:
        settings_with(tmp_path / "mine.yaml")
    assert message in str(caught.value)
