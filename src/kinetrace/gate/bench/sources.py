"""Notes the user's own files that a model imports, so that a result does not outlive the code that made it."""

import hashlib
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

_FOREIGN = {"site-packages", "dist-packages"}


def imported(suite_folder: Path, callers_folder: Path, also: Iterable[str]) -> dict[str, str]:
    """The digest of each, by its path from the suite. `also` names files whose import may have failed."""
    roots = (suite_folder.resolve(), callers_folder.resolve())
    libraries = (Path(os.__file__).resolve().parent, Path(__file__).resolve().parents[2])
    names = [vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__")]
    files = {Path(name).resolve() for name in (*names, *also) if isinstance(name, str) and name.endswith(".py")}
    return {
        os.path.relpath(file, suite_folder.resolve()): digest
        for file in sorted(files)
        if any(map(file.is_relative_to, roots)) and not any(map(file.is_relative_to, libraries))
        if _FOREIGN.isdisjoint(file.parts) and (digest := _digest(file))
    }


def changed(sources: Mapping[str, str], suite_folder: Path) -> list[str]:
    """A file that is absent has not changed: the machine that checks may have only the suite."""
    return [name for name, digest in sources.items() if _digest(suite_folder / name) not in (None, digest)]


def _digest(file: Path) -> str | None:
    try:
        return hashlib.sha256(file.read_bytes()).hexdigest()[:16] if file.is_file() else None
    except OSError:
        return None
