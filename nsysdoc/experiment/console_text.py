"""What terminal output alone can show. The program prints to the same terminal, so nothing is confirmed."""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from nsysdoc.collectives.logs import TIMEOUT
from nsysdoc.crashes.first import FirstFailure, first_of
from nsysdoc.crashes.printed import failures_in
from nsysdoc.crashes.stacks import part_of_nsys
from nsysdoc.crashes.wording import as_crash
from nsysdoc.faults.core.catalog import families
from nsysdoc.faults.crash import advice_on, sign_of
from nsysdoc.model.answer import Answer
from nsysdoc.model.terms import Confidence, Finding, Verdict

_BEGAN = re.compile(r"Collecting data\.\.\.|Processing events\.\.\.|Generating '.*\.qdstrm'|Capture range started")
_WROTE = re.compile(r"Generated:\s*\n.*\.(?:nsys-rep|qdrep)$", re.MULTILINE)
_PROGRAM_FAILED = re.compile(r"[Tt]arget application (?:terminated with signal|returned .*exit code) [1-9].*")
_TYPED = re.compile(r"\bnsys (?:profile|launch) ")
_NEXT_STEP = "`nsysdoc diagnose -- YOUR COMMAND` on that machine can prove the cause and find a command that works."
_SUMMARIES = {
    Verdict.HANG: "nsys does not end",
    Verdict.FAILURE: "nsys, or the program under it, fails",
    Verdict.NO_REPORT: "nsys ends without a usable report where it was asked for",
    Verdict.INCOMPLETE_REPORT: "nsys writes a report, but data may be missing from it",
    Verdict.INCONCLUSIVE: "something may be wrong",
}


def tells_something(text: str) -> bool:
    of_nsys = _BEGAN.search(text) or _WROTE.search(text) or _TYPED.search(text)
    return bool(of_nsys or TIMEOUT.search(text) or any(_known_faults(text)) or failures_in(text))


def explain_printed(texts: Sequence[str]) -> Answer:
    """Of several, the first that went wrong."""
    return min(map(_explained, texts), key=lambda one: (one.verdict is Verdict.HEALTHY, not one.findings))


def _explained(text: str) -> Answer:
    answer, failures = _of_nsys(text), failures_in(text)
    # A text that is nothing but a logged traceback was pasted for that.
    last = FirstFailure(failures[-1]) if failures and answer.verdict is Verdict.INCONCLUSIVE else None
    if not (first := first_of(failures) or last):
        return answer
    failed, known = failure_answer(first), tuple(one for one in answer.findings if one.id != "output-ends")
    told_more = known and answer.verdict is not Verdict.INCONCLUSIVE
    return replace(answer if told_more else failed, findings=(*known, *failed.findings), crash=failed.crash)


def failure_answer(first: FirstFailure, *more: str) -> Answer:
    sign = sign_of(first, under_nsys=False)
    nsys = [part] if (part := part_of_nsys(first.failure)).startswith("it died") else []
    title, evidence = f"The first failure: {sign.values['failure']}", (*sign.evidence, *nsys, *more)
    finding = Finding("first-failure", title, Confidence.LIKELY, evidence, advice_on(first))
    verdict = Verdict.CRASH if first.failure.signal or first.failure.native else Verdict.FAILURE
    return Answer(verdict, None, f"by what was printed, {sign.values['failure']}", (finding,), crash=as_crash(first))


def _of_nsys(text: str) -> Answer:
    if found := sorted(_known_faults(text), key=lambda pair: pair[0] is Verdict.INCONCLUSIVE):
        verdict, findings = found[0][0], tuple(finding for _, finding in found)
        return Answer(verdict, None, f"by what was printed, {_SUMMARIES[verdict]}", findings)
    last_run = text[max((match.start() for each in (_BEGAN, _TYPED) for match in each.finditer(text)), default=0) :]
    if failed := _PROGRAM_FAILED.search(text):
        title, evidence = "The program failed; the text cannot show whether it does so without nsys too", failed[0]
    elif _WROTE.search(last_run) and text.count("Collecting data...") <= len(_WROTE.findall(text)):
        return Answer(
            Verdict.HEALTHY, None, "nsys says that it wrote a report; `nsysdoc analyze` on it shows what it holds"
        )
    else:
        title = "A stuck run, one that was still going and a shortened text all look like this"
        evidence = "nsys never says `Generated:` with the name of a report"
    finding = Finding("output-ends", title, Confidence.POSSIBLE, (evidence[:240],), _NEXT_STEP)
    return Answer(Verdict.INCONCLUSIVE, None, "what was printed names no known fault", (finding,))


def _known_faults(text: str) -> Iterator[tuple[Verdict, Finding]]:
    for printed in (printed for family in families() for printed in family.printed):
        found = re.search(printed.pattern, text)
        if found and not (printed.only_if_last and "Generated:" in text[found.end() :]):
            line = text[text.rfind("\n", 0, found.end()) + 1 :].partition("\n")[0].strip()
            title, evidence = printed.title.format_map(found.groupdict()), (f"it printed: {line[:240]}",)
            advice = f"{printed.advice} {_NEXT_STEP}"
            yield printed.verdict, Finding(printed.id, title, Confidence.LIKELY, evidence, advice)
