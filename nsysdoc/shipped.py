"""Where the files of configs/ are."""

from pathlib import Path


def shipped(name: str) -> Path:
    """A wheel holds configs/ inside the package; a checkout holds it beside it."""
    package = Path(__file__).parent
    return (package if (package / "configs").is_dir() else package.parent) / "configs" / name
