"""The transitions of a session, as a table. Each step is signs, then the state and the order that must follow."""

import pytest

from nsysdoc.run.session_states import SessionStates, Signs

DATA = {"has_data": True}
KILLED = {"cli": False, "writing": None}  # its log is stale from then on
GONE = {"cli": False, "agent": False, "program": False}
SAVE, SAVE_OR_END = "save", "save, or end the program"
STORIES = {
    "a run that needs nobody": [(0, DATA, "open"), (5, {"writing": True}, "open"), (9, GONE, "over cancel")],
    "an agent that outlives its finished CLI": [(0, KILLED | {"finished": True}, "over cancel")],
    "there is nothing to save": [(0, SAVE, {}, "open")],
    "a stop": [
        (0, SAVE, DATA, "stopping stop"),
        (1, SAVE, DATA, "stopping"),
        (1, DATA | {"asking": True}, "stopping"),
        (3, {}, "saved"),
    ],
    "a stop is refused while nsys writes by itself": [
        (0, SAVE, DATA, "stopping stop"),
        (1, {"writing": True}, "stopping"),
        (9, {}, "saved"),
    ],
    "a slow report is no hang": [
        (0, SAVE_OR_END, DATA, "stopping stop"),
        (300, {"asking": True, "writing": True, "importer": True}, "stopping"),
        (301, {"asking": True}, "stopping"),
        (302, {}, "saved"),
    ],
    "a slow report with no log": [
        (0, SAVE, DATA, "stopping stop"),
        (30, {"asking": True, "writing": None, "cpu": 25}, "stopping"),
        (60, {"asking": True, "writing": None, "cpu": 55}, "stopping"),
        (61, {"writing": None, "cpu": 55}, "saved"),
    ],
    "a report that stalls is given up": [
        (0, SAVE, DATA, "stopping stop"),
        (10, {"asking": True, "writing": True}, "stopping"),
        (25, {"asking": True, "writing": True, "stalled": True}, "stopping"),
        (31, {"asking": True, "writing": True, "stalled": True}, "saved cancel failed"),
    ],
    "a launch that is blocked holds the stop up": [
        (0, SAVE_OR_END, DATA, "stopping stop"),
        (19, DATA | {"asking": True}, "stopping"),
        (21, DATA | {"asking": True}, "stopping end-program forced"),
        (22, DATA | {"program": False}, "stopping forced"),
        (23, {"program": False, "writing": True}, "stopping forced"),
        (25, GONE, "over cancel forced"),
    ],
    "the same, where the program must live": [
        (0, SAVE, DATA, "stopping stop"),
        (21, DATA | {"asking": True}, "saved cancel failed"),
    ],
    "the CLI is killed while it collects": [
        (0, KILLED | DATA, "stopping stop"),
        (2, KILLED | DATA, "saved"),
        (3, KILLED | DATA, "orphaned ask"),
        (4, KILLED | DATA | {"answer": "Launched"}, "over"),
    ],
    "the CLI and the program are killed together": [
        (0, KILLED | DATA | {"program": False}, "stopping stop"),
        (1, KILLED | {"program": False}, "saved"),
        (2, KILLED | {"program": False, "answer": "Generation"}, "orphaned ask"),
        (30, KILLED | {"program": False, "importer": True, "cpu": 9}, "orphaned"),
        (60, KILLED | {"program": False, "answer": "Launched", "cpu": 9}, "over shut-down"),
    ],
    "an orphan that turns out to collect": [
        (1, KILLED, "orphaned ask"),
        (2, KILLED | {"answer": "Collection"}, "stopping stop"),
    ],
    "an orphan that never answers": [(1, KILLED, "orphaned ask"), (42, KILLED | {"asking": True}, "over cancel")],
    "an orphan of a start that failed": [(1, KILLED | {"began": False, "program": False}, "over shut-down")],
}


@pytest.mark.parametrize("story", STORIES)
def test_transitions(story):
    states = SessionStates()
    for at, *request, signs, expected in STORIES[story]:
        now = Signs(at, **signs)
        order = states.save(now, may_end_program=request == [SAVE_OR_END]) if request else states.advance(now)
        outcome = (states.state, order, "forced" * states.forced, "failed" * states.failed)
        assert " ".join(filter(None, outcome)) == expected, f"at {at} s"
