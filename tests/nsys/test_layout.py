"""Which process is the program's first, where no log names it."""

import pytest

from nsysdoc.model.process import Process, Role, Sample
from nsysdoc.model.terms import Phase
from nsysdoc.nsys import layout

IDS = {
    "rising": (900, 901, 902, 950),
    "round before the program": (32767, 300, 301, 350),
    "round before the tee": (32766, 32767, 300, 350),
    "round before the orphan": (32765, 32766, 32767, 300),
}


def job(launcher, tee, *apps):
    def process(pid, role):
        return Process(pid, 1 if role is Role.LAUNCHER else launcher, str(role), role, "S", 0.0)

    processes = (process(launcher, Role.LAUNCHER), process(tee, Role.TEE), *(process(pid, Role.APP) for pid in apps))
    return Sample(0.0, Phase.APP_RUN, processes=processes)


@pytest.mark.parametrize("ids", IDS.values(), ids=IDS)
def test_the_program_is_told_from_an_orphan_wherever_process_ids_come_round(ids):
    launcher, program, tee, orphan = ids
    assert layout.primary(job(launcher, tee, orphan, program), None).pid == program
    assert layout.primary(job(launcher, tee, orphan), None) is None
