"""Properties of masking."""

import base64
import json
import re
import shlex
import urllib.parse

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nsysdoc.bundle.redact import Redactor
from nsysdoc.bundle.secrets import Secret
from nsysdoc.model.command import Command
from nsysdoc.model.record import Record, Source

HEADER = "I10:00:00:000|quadd_daemon|PID 7|TID 7|main.cpp:1[f]:"
CORE = "Zq7x9"  # stands in every made-up value, and so must stand in no result
values = st.builds(
    lambda before, after: f"{before}{CORE}Kw{after}",
    *[st.text(alphabet="ab1 \"'\\\n\t$é€/:=,%&<", max_size=12)] * 2,
)
noise = st.text(alphabet='mn0 \n=\\"', max_size=10)


def protobuf(text):
    named = {10: "\\n", 9: "\\t", 34: '\\"', 39: "\\'", 92: "\\\\"}
    return "".join(named.get(b) or (chr(b) if 32 <= b < 127 else f"\\{b:03o}") for b in text.encode())


WRITERS = [str, repr, ascii, json.dumps, shlex.quote, urllib.parse.quote, urllib.parse.quote_plus, protobuf]
WRITERS += [lambda text: protobuf(protobuf(text)), lambda text: text.replace("\n", "\r\n")]


@given(values, st.sampled_from(WRITERS), noise, noise, st.sampled_from(["ANY", "API_KEY"]))
def test_a_known_value_is_masked_however_it_is_written(value, write, before, after, name):
    redactor = Redactor([Secret(name, value)], {})
    clean = redactor.text(before + write(value) + after)
    assert CORE not in clean
    assert not list(redactor.survivors(clean))


@given(values)
def test_an_unknown_variable_is_masked_by_its_place_in_the_log(value):
    log = (
        f"{HEADER}ProcessManager: set environment: NEW={value}\n{HEADER}set environment: PATH=/kept/one\n{HEADER}x\n"
        f'  Items {{\n    Name: "NEW"\n    Value: "{protobuf(value)}"\n  }}\n'
        f'    Type: DeviceEnvironment\n    Value: "A={protobuf(value)}\\000PATH=/kept/two\\000NEW={protobuf(value)}"\n'
        f'  Data: "\\022{protobuf(value)}"\n'
    )
    clean = Redactor([], {}).text(log)
    assert CORE not in clean
    assert ("/kept/one" in clean, "/kept/two" in clean, clean.count(HEADER)) == (True, True, 3)


@given(st.text("ABCDEFabcdef0123456789", min_size=30, max_size=50), st.integers(8, 22))
def test_a_token_wrapped_over_lines_is_masked(token, width):
    clean = Redactor([Secret("HF_TOKEN", token)], {}).text(f"{token[:width]}\n{token[width:]}")
    assert clean.replace("<masked:HF_TOKEN>", "") == "\n"


@given(st.binary(max_size=5))
def test_a_value_inside_base64_is_masked(prefix):
    encoded = base64.b64encode(prefix + b"k93JdmX0q2LpZr77Tt").decode()
    assert len(Redactor([Secret("K", "k93JdmX0q2LpZr77Tt")], {}).text(encoded).replace("<masked:K>", "")) <= 12


def test_overlapping_values_leave_no_part_of_either():
    redactor = Redactor([Secret("A", "left-middle"), Secret("B", "middle-right")], {})
    assert redactor.text("x left-middle-right y") == "x <masked:A> y"


@pytest.mark.parametrize(
    "text",
    [
        "hf_" + CORE * 6,
        "sk-proj-" + CORE * 6,
        f"Authorization: Bearer {CORE * 3}",
        f"authorization: bearer {CORE * 3}",
        f"redis://:a/{CORE}@db",
        f"postgres://al:a@{CORE}@db/x",
        f"serve --api-key {CORE}",
        f"['serve', '--api-key', '{CORE}']",
        f"https://example.org/x?X-Amz-Signature={CORE}&a=1",
        f"my_pw={CORE} python",
        f"https://user:{CORE}@example.org/x",
        f"https://example.org/x?sig={CORE}&a=1",
        f'{{"password": "{CORE}"}}',
        f"-----BEGIN RSA PRIVATE KEY-----\n{CORE}\n-----END RSA PRIVATE KEY-----",
        f"mail {CORE}@example.org",
        f"/home/{CORE}/model",
    ],
)
def test_common_tokens_are_masked_unseen(text):
    assert CORE not in Redactor([], {}).text(text)


def test_secrets_in_arguments_are_masked_and_the_rest_is_kept():
    app = ("bash", "-c", "MY_TOKEN=first11 serve --api-key second2 third33 --port 80 --password 'four 44'")
    record = Record(Source.DIAGNOSE, Command("nsys", app=app))
    shown = Redactor.for_record(record, {}).record(record).command.app[2]
    assert re.sub("<.*?>", "*", shown) == "MY_TOKEN=* serve --api-key * * --port 80 --password '*'"


def test_the_end_of_a_shell_command_is_kept():
    assert Redactor([], {}).text("export A_KEY=ab;cd12; run") == "export A_KEY=<masked>; run"


def test_aliases_are_stable_and_spare_what_is_not_private():
    redactor = Redactor([], {"gpu7": "<host-1>", "/data/ada": "<home>", "root": "<user>"})
    text = "10.0.0.1 10.0.0.2:80 10.0.0.1. gpu7\\000GPU7 gpu77 /data/ada/x 02:42:ac:11:00:02 [2001:db8::1]:80"
    assert redactor.text(text) == (
        "<address-1> <address-2>:80 <address-1>. <host-1>\\000<host-1> gpu77 <home>/x <address-3> [<address-4>]:80"
    )
    harmless = f"{HEADER}root 127.0.0.1:80 2025.3.1.0 libz.so.1.2.3.4 std::exception::what max_tokens=4096 ::1"
    assert redactor.text(harmless) == harmless
