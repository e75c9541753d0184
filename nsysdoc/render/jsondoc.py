"""The JSON documents. Fields may be added, but never renamed or removed."""

import json
from typing import Any

import msgspec

from nsysdoc.model.answer import Answer

SCHEMA = 1


def of_answer(answer: Answer, bundle: str | None, **more: Any) -> dict[str, Any]:
    return {"schema": SCHEMA, **msgspec.structs.asdict(answer), "bundle": bundle, **more}


def dumps(document: dict[str, Any]) -> str:
    return json.dumps(document, indent=2, default=msgspec.structs.asdict) + "\n"
