"""How many good runs it takes to believe that a fault has gone, and has not merely stayed away."""

import math
from typing import NamedTuple

SEARCH_DOUBT, FINAL_DOUBT = 0.15, 0.03
MOST_PASSES = 12


class Tally(NamedTuple):
    """How many runs have had a fault, and of how many."""

    failed: int
    total: int

    @property
    def comes_and_goes(self) -> bool:
        return 0 < self.failed < self.total

    def luck(self, passes: int) -> float:
        """The chance of so many good runs in a row with the fault still there, by Laplace's rule of succession.

        A few runs say little of the rate, so each good run makes the next one less of a surprise. The first
        failure is left out: without it there would have been no search.
        """
        if not self.comes_and_goes:
            return 0.0 if passes else 1.0
        good, runs = self.total - self.failed, self.total - 1
        return math.prod((good + 1 + done) / (runs + 2 + done) for done in range(passes))

    def rules_out_luck(self, passes: int) -> bool:
        return self.luck(passes) <= FINAL_DOUBT

    def passes_needed(self, doubt: float = FINAL_DOUBT) -> int:
        return next((passes for passes in range(1, MOST_PASSES) if self.luck(passes) <= doubt), MOST_PASSES)
