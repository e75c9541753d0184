"""How far each rank of a job has come in its collectives. Dumps, logs, NCCL's live counts and traces all give this."""

from nsysdoc.model.stacks import Frame
from nsysdoc.model.terms import Frozen
from nsysdoc.model.text import OwnText, UserText

WHOLE_JOB = "0"  # PyTorch's name for the default group


class Operation(Frozen, frozen=True):
    group: OwnText
    number: int  # within its group, from 1
    kind: UserText = ""
    sizes: OwnText = ""
    types: OwnText = ""
    peer: int | None = None  # of a send or a receive
    frames: tuple[Frame, ...] = ()


class RankState(Frozen, frozen=True):
    rank: int
    launched: dict[OwnText, int] = {}  # the number of the last operation, by group
    unfinished: tuple[Operation, ...] = ()  # in the order of their launch
    finished: tuple[Operation, ...] = ()  # the last few of each group


class Collectives(Frozen, frozen=True):
    ranks: tuple[RankState, ...] = ()
    members: dict[OwnText, tuple[int, ...]] = {}  # of each group, as far as they are known
    titles: dict[OwnText, UserText] = {}  # what the job calls its groups
    is_exact: bool = False  # each group's members are all known, and so is the order of each rank's operations
