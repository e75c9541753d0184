"""What must not leave the machine, and the forms in which it may have been written down."""

import base64
import html
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple
from urllib.parse import quote, quote_plus, unquote

from nsysdoc.config import Strict, load
from nsysdoc.model.record import Record

# A value shorter than this would match by chance, so it is masked only beside its variable's name.
MIN_LENGTH, MIN_SECRET_LENGTH = 6, 4
FRAGMENT = 8
WORD = re.compile(rf"[A-Za-z0-9_+-]{{{FRAGMENT},}}")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_SHELL_WORD = re.compile(r"(?:'[^']*'|\"[^\"]*\"|\S)+")
_OPTION = re.compile(r"--?([A-Za-z][\w.-]*)(=.*)?", re.DOTALL)


class _Policy(Strict, frozen=True):
    harmless_variables: tuple[str, ...]
    secret_names: str
    common_values: str
    tokens: tuple[str, ...]


class Policy(NamedTuple):
    harmless: re.Pattern[str]
    secret_name: re.Pattern[str]
    common: re.Pattern[str]
    tokens: tuple[re.Pattern[str], ...]


@cache
def policy() -> Policy:
    raw = load("privacy.yaml", _Policy)
    return Policy(
        re.compile("|".join(raw.harmless_variables)),
        re.compile(raw.secret_names, re.IGNORECASE),
        re.compile(raw.common_values.replace(" ", ""), re.IGNORECASE),
        tuple(map(re.compile, raw.tokens)),
    )


def is_harmless(name: str) -> bool:
    return bool(policy().harmless.fullmatch(name))


class Secret(NamedTuple):
    name: str  # of the variable or option
    value: str

    @property
    def is_credential(self) -> bool:
        return bool(policy().secret_name.search(self.name)) and self.name not in ("PWD", "OLDPWD")

    def forms(self) -> set[str]:
        """The value, and each of its lines, in every encoding that nsys, a shell or an app is likely to use."""
        shortest = MIN_SECRET_LENGTH if self.is_credential else MIN_LENGTH
        pieces = {self.value, *(line.strip() for line in self.value.splitlines())}
        pieces |= {p for pair in re.findall(r"://([^\s/@:]*):(\S+)@", self.value) for p in (pair[1], unquote(pair[1]))}
        wanted = [p for p in pieces if len(p.strip()) >= shortest and not policy().common.fullmatch(p)]
        return {form for piece in wanted for form in encodings(piece) if len(form) >= shortest}

    def fragments(self) -> set[str]:
        """Every short stretch of whatever looks random in it, to catch a value that was cut or wrapped."""
        words = WORD.findall(self.value) if self.is_credential else re.findall(r"[A-Za-z0-9]{12,}", self.value)
        words = [word for word in words if self.is_credential or not (word.isalpha() and word[1:].islower())]
        return {word[i : i + FRAGMENT] for word in words for i in range(len(word) - FRAGMENT + 1)}


def encodings(text: str) -> set[str]:
    raw = text.encode(errors="surrogateescape")
    escaped = _c_escaped(raw)
    forms = {text, raw.decode(errors="replace"), escaped, _c_escaped(escaped.encode()), text.replace("\n", "\r\n")}
    forms |= {
        json.dumps(text)[1:-1],
        json.dumps(text, ensure_ascii=False)[1:-1],
        repr(text)[1:-1],
        ascii(text)[1:-1],
        repr(raw)[2:-1],
    }
    forms |= {quote(raw, safe=""), quote(raw), quote_plus(raw), html.escape(text)}
    forms |= {text.replace("'", "'\\''"), text.replace("'", "'\"'\"'"), re.sub(r'(["$`\\])', r"\\\1", text)}
    forms |= {"".join(chr(b) if 32 <= b < 127 and b not in b"\\'" else f"\\x{b:02x}" for b in raw)}
    if len(raw) >= MIN_SECRET_LENGTH:
        forms |= {raw.hex(), raw.hex().upper()}
    if len(raw) >= FRAGMENT:
        for shift in range(3):  # inside longer base64, only the whole groups are fixed
            whole = raw[shift : shift + (len(raw) - shift) // 3 * 3]
            forms |= {base64.b64encode(whole).decode(), base64.urlsafe_b64encode(whole).decode()}
    return forms


def _c_escaped(raw: bytes) -> str:
    """As protobuf's text format writes a string."""
    named = {10: "\\n", 13: "\\r", 9: "\\t", 34: '\\"', 39: "\\'", 92: "\\\\"}
    return "".join(named.get(byte) or (chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}") for byte in raw)


def secrets_of(record: Record) -> set[Secret]:
    command = record.command
    pairs = list(record.host.environment.items())
    for flag in (*command.flags, *command.filed):
        if flag.name == "env-var":
            pairs += [(name, value) for name, _, value in (item.partition("=") for item in flag.value.split(","))]
    snapshots = (trial.snapshot.processes for trial in record.trials if trial.snapshot)
    lines = (("-c", text) for text in (record.server.warm_up, record.server.load)) if record.server else ()
    outer = (command.outer.words, command.outer.assignments) if command.outer else ()
    for argv in {
        command.app,
        command.assignments,
        *outer,
        *lines,
        *(process.argv for found in snapshots for process in found),
    }:
        pairs += _in_command(argv)
    # Scripts set much that is plain and useful, and much that is only a reference to a value.
    secret_sources = {argv for trial in record.trials for argv in trial.secret_sources}
    heard = (Secret(*pair) for argv in secret_sources for pair in _in_command(argv))
    pairs += {secret for secret in heard if secret.is_credential and not secret.value.startswith(("$", "`"))}
    return {Secret(name, value) for name, value in pairs if value and not is_harmless(name)}


def _in_command(argv: Sequence[str]) -> Iterator[tuple[str, str]]:
    yield from _in_arguments(argv)
    for word in argv:
        if " " in word:  # a shell line, as after `sh -c`
            yield from _in_arguments([part.strip("'\";") for part in _SHELL_WORD.findall(word)])


def _in_arguments(argv: Sequence[str]) -> Iterator[tuple[str, str]]:
    for index, word in enumerate(argv):
        is_script = index and " " in word and re.fullmatch(r"-[a-z]*c", argv[index - 1])  # it is read word by word
        option, assignment = _OPTION.fullmatch(word), None if is_script else _ASSIGNMENT.fullmatch(word)
        if option and policy().secret_name.search(option[1]):
            values = [option[2][1:]] if option[2] else itertools.takewhile(lambda w: w[:2] != "--", argv[index + 1 :])
            several = option[1].endswith(("-key", "-keys"))  # as vLLM's --api-key takes
            for value in itertools.islice(values, 8 if several else 1):
                yield f"--{option[1]}", value.strip("'\"")
        elif assignment and (assignment[1].isupper() or policy().secret_name.search(assignment[1])):
            yield assignment[1], assignment[2].strip("'\"")
        for pattern in policy().tokens:
            yield from (("token", found[found.lastindex or 0]) for found in pattern.finditer(word))
