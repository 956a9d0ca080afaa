import json
import sys
import zipfile

import pytest
from commands import ROOT, run

from tools import dist

WHEEL = "kinetrace-1.2-cp311-cp311-linux_x86_64.whl"


@pytest.fixture
def folder(tmp_path):
    for name in dist.LIBRARY_FILES:
        (tmp_path / "dist" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "dist" / name).write_text(name)
    with zipfile.ZipFile(tmp_path / "dist" / WHEEL, "w") as wheel:
        wheel.writestr("kinetrace/__init__.py", "built = 1")
    return tmp_path / "dist"


def refusal(folder, identity, capsys):
    assert dist.main(["--folder", str(folder), "verify", identity]) == 1
    return capsys.readouterr().err


def test_a_build_keeps_its_identity_when_it_is_moved(folder, tmp_path):
    identity = dist.seal(folder)
    assert identity == json.loads((folder / "manifest.json").read_text())["identity"] == dist.seal(folder)
    assert dist.main(["--folder", str(folder.rename(tmp_path / "downloaded")), "verify", identity]) == 0


def test_the_identity_names_the_commit_and_says_if_the_tree_differs(folder, tmp_path):
    git = ("git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@example.com")
    assert dist.seal(folder).startswith("kinetrace-1.2-nocommit-")
    (tmp_path / "source").write_text("1")
    for words in (["init"], ["add", "source"], ["commit", "-m", "One"], ["tag", "-m", "One", "release/1"]):
        run(*git, *words)
    commit = run(*git, "rev-parse", "HEAD").stdout[:12]
    assert dist.seal(folder).startswith(f"kinetrace-1.2-{commit}-")
    (tmp_path / "source").write_text("22")
    assert dist.seal(folder).startswith(f"kinetrace-1.2-{commit}.dirty-")


def test_another_build_is_refused_with_both_identities(folder, capsys):
    first = dist.seal(folder)
    (folder / "lib/libkinetrace.a").write_text("another")
    second = dist.seal(folder)
    assert f"asked for: {first}\n  found:     {second}\n" in refusal(folder, first, capsys)
    assert "asked for: (an empty identity)" in refusal(folder, "", capsys)


@pytest.mark.parametrize(
    ("name", "content"), [("lib/libkinetrace.so", "changed"), ("second.whl", "added"), ("include/kinetrace.h", None)]
)
def test_a_file_that_is_not_as_built_is_named(folder, name, content, capsys):
    identity = dist.seal(folder)
    if content:
        (folder / name).write_text(content)
    else:
        (folder / name).unlink()
    (line,) = (line for line in refusal(folder, identity, capsys).splitlines() if "in the manifest" in line)
    assert line.startswith(f"  {name}: ")


def test_a_manifest_cannot_claim_another_commit(folder, capsys):
    identity = dist.seal(folder)
    manifest = folder / "manifest.json"
    manifest.write_text(manifest.read_text().replace("nocommit", "0123456789ab"))
    assert "not the build" in refusal(folder, identity.replace("nocommit", "0123456789ab"), capsys)


@pytest.mark.parametrize("manifest", [None, "", "[]", "{}", '{"name": 1, "commit": 2, "files": 3}'])
def test_a_missing_or_damaged_manifest_is_refused(folder, manifest, capsys):
    if manifest is not None:
        (folder / "manifest.json").write_text(manifest)
    assert refusal(folder, "any", capsys).startswith(f"cannot read {folder / 'manifest.json'}")


@pytest.mark.parametrize("name", [WHEEL, *dist.LIBRARY_FILES])
def test_part_of_a_build_gets_no_identity(folder, name):
    (folder / name).unlink()
    assert dist.main(["--folder", str(folder), "seal"]) == 1


def test_only_the_wheels_own_files_count_as_installed(folder, tmp_path):
    def installed(*options, **arguments):
        return run(sys.executable, *options, ROOT / "tools/dist.py", "--folder", folder, "installed", **arguments)

    assert "has no Kinetrace" in installed("-IS", status=1).stderr
    with zipfile.ZipFile(folder / WHEEL) as wheel:
        wheel.extractall(tmp_path / "packages")
    installed("-S", env={"PYTHONPATH": tmp_path / "packages"})
    assert f"imports from {ROOT / 'src'}" in installed("-S", env={"PYTHONPATH": ROOT / "src"}, status=1).stderr
