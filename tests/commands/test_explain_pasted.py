"""`explain` on logs and terminal output in the states in which people send them."""

import gzip
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lab import DATA, PROFILE, explain, ids

from nsysdoc.commands.explain import explain_all

GOOD = (DATA / "healthy-cli.log").read_text()
HUNG = GOOD[: GOOD.index("\n", GOOD.index("Launch agent with")) + 1]
PREFIXES = ["", "    ", "\t", "> ", ">> ", "2026-01-02T15:10:23.1234Z ", "[pod/a/main] ", "web-1  | ", "{n:6}\t", "0: "]


def answer_of(tmp_path, text, encoding="utf-8"):
    (tmp_path / "sent").write_bytes(text.encode(encoding))
    return explain_all([tmp_path / "sent"])


@settings(max_examples=40)
@given(
    text=st.sampled_from([GOOD, HUNG]),
    prefix=st.sampled_from(PREFIXES),
    line_end=st.sampled_from(["\n", "\r\n", "  \n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le"]),
    ends_line=st.booleans(),
)
def test_a_pasted_log_reads_like_the_plain_one(tmp_path, text, prefix, line_end, encoding, ends_line):
    lines = ["Here is my log:", "```", *(prefix.format(n=n) + line for n, line in enumerate(text.splitlines()))]
    assert answer_of(tmp_path, line_end.join(lines) + line_end * ends_line, encoding) == answer_of(tmp_path, text)


@pytest.mark.parametrize("pid", [None, "424242"])
@pytest.mark.parametrize("hung_first", [True, False])
def test_a_good_run_does_not_hide_a_hung_one_in_the_same_file(tmp_path, pid, hung_first):
    hung = re.sub(r"\|PID *\d+\|", f"|PID{pid}|", HUNG) if pid else HUNG
    joined, alone = answer_of(tmp_path, hung + GOOD if hung_first else GOOD + hung), answer_of(tmp_path, HUNG)
    assert sorted(row.verdict for row in joined.trials) == sorted([alone.verdict, "healthy"])
    assert (joined.verdict, joined.phase, joined.findings[0]) == (alone.verdict, "agent-start", alone.findings[0])


def test_gzipped_logs_in_a_folder_and_a_log_on_stdin(tmp_path):
    (tmp_path / "nsight-sys-1.log.gz").write_bytes(gzip.compress(GOOD.encode()))
    assert (explain(tmp_path).code, explain("-", stdin=GOOD).code, explain("-", stdin=HUNG).code) == (0, 0, 1)
    assert "neither" in explain("-", stdin="").err


@pytest.mark.parametrize(
    ("words", "verdict", "found"),
    [
        (["true"], "healthy", []),
        (["--capture-range=cudaProfilerApi", "true"], "no-report", ["capture-range-never-starts"]),
        (["-o", "absent/run", "true"], "no-report", ["output-path"]),
        (["--no-such-flag", "true"], "failure", ["unknown-flag"]),
        (["-t", "cudda", "true"], "failure", ["refused-value"]),
        (["no-such-program"], "failure", ["program-missing"]),
    ],
)
def test_what_nsys_printed(lab, words, verdict, found):
    printed = lab.run(["sh", "-c", '"$@" 2>&1', "-", "nsys", *PROFILE, *words]).out
    for text in (printed, re.sub(r"(?m)^", "> ", printed)):
        answer = explain("--json", "-", stdin=text).json
        assert (answer["verdict"], ids(answer)) == (verdict, found)


def test_what_nsys_printed_without_its_importer(lab):
    lab.with_importer("")
    printed = lab.run(["sh", "-c", '"$@" 2>&1', "-", "nsys", *PROFILE, "true"]).out
    assert ids(explain("--json", "-", stdin=printed).json) == ["importer-unusable"]


@pytest.mark.parametrize(
    "text",
    [
        "$ nsys profile python main.py\n",
        "Collecting data...\nGenerated:\n\t/a.nsys-rep\nCollecting data...\n",
        "Collecting data...\nCollecting data...\nGenerated:\n\t/a.nsys-rep\n",
    ],
)
def test_output_that_stops_is_not_healthy(tmp_path, text):
    assert answer_of(tmp_path, text).verdict == "inconclusive"
