"""Gives the build in dist/ its identity, and holds a copy of the build to it. It needs only the standard library."""

import argparse
import hashlib
import json
import subprocess
import sys
import zipfile
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path

MANIFEST = "manifest.json"
LIBRARY_FILES = ("include/kinetrace.h", "lib/libkinetrace.a", "lib/libkinetrace.so")


class Refusal(Exception):
    pass


@dataclass(frozen=True)
class Build:
    name: str
    commit: str
    files: dict[str, str]  # path to SHA-256

    @property
    def identity(self) -> str:
        digest = hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()
        return f"{self.name}-{self.commit}-{digest[:16]}"


def seal(folder: Path) -> str:
    files = _digests(folder)
    if lacking := [name for name in LIBRARY_FILES if name not in files]:
        raise Refusal(f"{folder} lacks {', '.join(lacking)}. Run `make dist`.")
    name = "-".join(_wheel(folder).name.split("-")[:2])
    build = Build(name, _commit(folder), files)
    (folder / MANIFEST).write_text(json.dumps({"identity": build.identity, **asdict(build)}, indent=2) + "\n")
    return build.identity


def verify(folder: Path, wanted: str) -> None:
    """The identity is computed again from the files, so a manifest cannot vouch for others."""
    listed = _manifest(folder)
    found = Build(listed.name, listed.commit, _digests(folder))
    if found.identity == wanted:
        return
    lines = [f"{folder} is not the build that was asked for.", f"  asked for: {wanted or '(an empty identity)'}"]
    lines.append(f"  found:     {found.identity}")
    for name in sorted({*listed.files, *found.files}):
        before, now = (build.files.get(name, "no file")[:16] for build in (listed, found))
        if before != now:
            lines.append(f"  {name}: {before} in the manifest, {now} here")
    raise Refusal("\n".join([*lines, "Download that build again, or run `make dist` for a new one."]))


def verify_installed(folder: Path) -> None:
    """What this Python would import is the wheel, file for file."""
    wheel, spec = _wheel(folder), find_spec("kinetrace")
    if spec is None or spec.origin is None:
        raise Refusal(f"{sys.executable} has no Kinetrace. Install {wheel}.")
    packages = Path(spec.origin).parents[1]
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            file = packages / name
            in_package = name.startswith("kinetrace/") and not name.endswith("/")
            if in_package and not (file.is_file() and file.read_bytes() == archive.read(name)):
                raise Refusal(f"{sys.executable} imports from {packages}, whose {name} is not that of {wheel}.")


def _manifest(folder: Path) -> Build:
    try:
        stored = json.loads((folder / MANIFEST).read_text())
        return Build(stored["name"], stored["commit"], {name: str(sha) for name, sha in stored["files"].items()})
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise Refusal(
            f"cannot read {folder / MANIFEST} ({type(error).__name__}: {error}). Download a build, or run `make dist`."
        ) from error


def _digests(folder: Path) -> dict[str, str]:
    files = (file for file in sorted(folder.rglob("*")) if file.is_file() and file != folder / MANIFEST)
    return {file.relative_to(folder).as_posix(): hashlib.sha256(file.read_bytes()).hexdigest() for file in files}


def _wheel(folder: Path) -> Path:
    wheels = list(folder.glob("*.whl"))
    if len(wheels) != 1:
        raise Refusal(f"{folder} has {len(wheels)} wheels, and a build has one. Run `make dist`.")
    return wheels[0]


def _commit(folder: Path) -> str:
    command = ("git", "describe", "--always", "--abbrev=12", "--exclude=*", "--dirty=.dirty")
    try:
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):  # an unpacked sdist, say
        return "nocommit"


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.dist", description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("dist"))
    verbs = parser.add_subparsers(dest="verb", required=True)
    verbs.add_parser("seal", help="write the manifest, and print the identity")
    verbs.add_parser("identity", help="print the identity in the manifest")
    verbs.add_parser("verify", help="refuse files that do not have this identity").add_argument("identity")
    verbs.add_parser("installed", help="refuse a Python whose Kinetrace is not the wheel")
    given = parser.parse_args(arguments)
    try:
        if given.verb == "seal":
            print(seal(given.folder))
        elif given.verb == "identity":
            print(_manifest(given.folder).identity)
        elif given.verb == "verify":
            verify(given.folder, given.identity)
        else:
            verify_installed(given.folder)
    except (Refusal, zipfile.BadZipFile) as refusal:
        print(refusal, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
