"""One file for each thing that `analyze` can find. Each has a function `find`, which is given an `Examined`."""

import importlib
import pkgutil
from collections.abc import Iterator

from nsysdoc.trace.examined import Examined, Weighed


def find_all(seen: Examined) -> Iterator[Weighed]:
    for module in pkgutil.iter_modules(__path__):
        yield from importlib.import_module(f"{__name__}.{module.name}").find(seen)
