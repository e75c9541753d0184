"""Finding a secret by what stands before it: the name of an option, a header, a key or a field."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# All patterns are matched against lower-case text.
_LABEL = re.compile(
    r"pass(?:word|wd|phrase)[\w.-]{0,30}|secret[\w.-]{0,30}|pass|pwd?|token|cred(?:ential)?s?|cookies?|jwt"
    r"|auth(?:ori[sz]ation|enticate)?|key(?:(?<=[-_.?&]key)|(?<=api key)|(?<=apikey)|(?<=accesskey)|(?<=accountkey))s?"
    r"|sig(?:nature|(?<=[?&]sig))|session_?id(?==\d*[a-z])|login(?=\()"
)
_NAME_BEFORE = re.compile(r"[\w.+-]*$")
_ASSIGNS = re.compile(r"""(?:\\*["']\]?)?[ \t]*(?:: *str *=|=>|=(?!=)|:(?!:)|[|│](?= )|\.{3,}(?= ))[ \t]*""")
_COLUMNS = re.compile(r"[ \t]{2,}|\t")
_NEXT_WORD = re.compile(r"""["'], ?(?=["'][^-])| +(?!-)""")
_QUOTED = re.compile(r"""[bfr]?(\\*["'])((?:[^\\\n]|\\.){0,2000}?)\1""")
_BARE = re.compile(r"""\\*["']?((?:[^\s"'&,\\]|[&,](?![\w.-]+[=:])(?=[^\s"'\\])){4,2000})(?<![;,)}])""")
_FIELD = re.compile(r"""((?:[^;\n"'\\]|\\(?![n0"']))+)""")
_LINE = re.compile(r"((?:[^\r\n\\]|\\(?![rn0])){1,8000})")
_BRACKETS = re.compile(r"[\[{(]|[\]})]")
_OF_SEVERAL_WORDS = ("authori", "cookie", "password", "passwd", "passphrase")
_EVERYDAY = ("pass", "pw", "pwd", "auth", "cred", "creds")
_NOTHING = re.compile(r"true|false|none|null|<masked.*|\s*")
_MAX_GROUP = 4000


class Labelled(NamedTuple):
    name: str
    start: int
    end: int


def labelled(text: str) -> Iterator[Labelled]:
    lower = text.lower() if text.isascii() else "".join(c.lower() if c.isascii() else c for c in text)
    for label in _LABEL.finditer(lower):
        if lower[label.end() : label.end() + 1].isalnum():
            continue
        before = _NAME_BEFORE.search(lower, max(label.start() - 60, 0), label.start())
        begins = before.start() if before else label.start()
        for start, end in _values(lower, begins, label):
            if not _NOTHING.fullmatch(lower, start, end) and not (label[0] == "pwd" and lower[start] == "/"):
                yield Labelled(text[begins : label.end()], start, end)


def _values(text: str, begins: int, label: re.Match[str]) -> Iterator[tuple[int, int]]:
    name, lead = text[begins : label.end()], text[max(begins - 4, 0) : begins]
    if text.startswith("(", label.end()):
        yield from _literals(text, label.end()) if label[0].startswith(("login", "auth", "cred")) else ()
        return
    separator = _ASSIGNS.match(text, label.end())
    if name.startswith("--"):
        separator = separator or _NEXT_WORD.match(text, label.end())
    elif label[0].startswith(("passw", "secret", "token")) and not re.search(r"[a-z] $", lead):
        separator = separator or _COLUMNS.match(text, label.end())
    is_prose = name in _EVERYDAY and re.search(r"[a-z] $", lead) and not (separator and "=" in separator[0])
    if not separator or is_prose or name.endswith(("bypass", "compass")):
        return
    at = separator.end()
    if text.startswith(("[", "{", "("), at):
        yield from list(_literals(text, at)) or [(at + 1, _closing(text, at))]
    elif (quoted := _QUOTED.match(text, at)) and not _is_within(lead, separator[0], quoted[1]):
        yield quoted.span(2)
    elif span := _unquoted(text, at, label[0], lead, separator[0]):
        yield span


def _is_within(lead: str, separator: str, quote: str) -> bool:
    """Whether name and value stand in one pair of quotes, as one argument does. A shell line does not count."""
    return lead.endswith(quote) and quote[-1] not in separator and not lead.startswith("-c ")


def _unquoted(text: str, at: int, label: str, lead: str, separator: str) -> tuple[int, int] | None:
    line = _LINE.match(text, at)
    if not line:
        return None
    if lead.endswith(("'", '"')) and _is_within(lead, separator, lead[-1]) and lead[-1] in line[1]:
        return at, at + len(line[1].partition(lead[-1])[0].rstrip("\\"))
    if (
        label.startswith(_OF_SEVERAL_WORDS)
        and separator.strip() in (":", "")
        and len(separator) > (":" not in separator)
    ):
        return at, at + len(line[1].rstrip())
    found = (_FIELD if lead.endswith(";") else _BARE).match(text, at)
    return found.span(1) if found else None


def _closing(text: str, opening: int) -> int:
    depth, limit = 0, min(opening + _MAX_GROUP, len(text))
    for bracket in _BRACKETS.finditer(text, opening, limit):
        depth += 1 if bracket[0] in "[{(" else -1
        if not depth:
            return bracket.start()
    line = _LINE.match(text, opening)
    return line.end() if line else opening + 1


def _literals(text: str, opening: int) -> Iterator[tuple[int, int]]:
    """The quoted texts in a list, a mapping or a call, but for the keys."""
    for found in _QUOTED.finditer(text, opening, _closing(text, opening)):
        if not text.startswith(":", found.end()):
            yield found.span(2)
