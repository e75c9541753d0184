"""How a server is to be driven, and how far that has come."""

from nsysdoc.model.terms import Frozen, Term
from nsysdoc.model.text import UserText


class HttpRequest(Frozen, frozen=True):
    """A POST to the engine."""

    url: UserText
    body: UserText = ""


class Script(Frozen, frozen=True):
    health: UserText = ""  # a URL
    ready: UserText = ""  # a pattern for its output
    warm_up: UserText = ""  # this and `load` are shell lines
    load: UserText = ""
    start: HttpRequest | None = None  # these open and close the capture range
    stop: HttpRequest | None = None

    @property
    def sends_requests(self) -> bool:
        return bool(self.warm_up or self.load)


class Stage(Term):
    STARTING = "starting"
    WARM_UP = "warm-up"
    LOAD = "load"
    DONE = "done"


class FailedStep(Frozen, frozen=True):
    exit_code: int  # 0 for a request that the engine refused
    said: UserText = ""


class Serving(Frozen, frozen=True):
    stage: Stage = Stage.STARTING
    status: int = 0  # of the latest answer from the health URL
    health: UserText = ""  # that answer in words, or why there was none
    unanswered: float = 0.0  # for how long the stage's command has waited on a connection, and received nothing
    failure: FailedStep | None = None  # the stage has ended so

    @property
    def is_asking(self) -> bool:
        return self.stage in (Stage.WARM_UP, Stage.LOAD) and not self.failure
