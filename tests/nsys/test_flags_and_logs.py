"""Properties of the parsers and of the shell line."""

import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nsysdoc.host.installs import known_flags
from nsysdoc.model.command import Change, Command, Edit
from nsysdoc.nsys import flags, line
from nsysdoc.nsys.log import LogReader

HEADER = "I10:00:00.000|{}|PID    7|TID 7|a.cpp:1[operator()]:{}"
words = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), max_size=8)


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
