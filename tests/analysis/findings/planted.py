"""Records the scenes of a program in programs/, and judges each on its own."""

import io
import json
import shutil
import sys
from functools import wraps
from pathlib import Path
from tempfile import mkdtemp
from types import SimpleNamespace

import pytest
from launch.runs import Run, launch

from kinetrace import cli, formats

PROGRAMS = Path(__file__).with_name("programs")


def _summary(folder):
    """`kinetrace summary --json`, without the start of a process for each scene."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["kinetrace", "summary", str(folder), "--json"])
        patch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO()))
        with pytest.raises(SystemExit, match="0"):
            cli.main()
    return json.loads(stdout.buffer.getvalue())


def despite_load(test):
    """A scene that lost its core may have had another cause, so it is recorded again. A wrong rule still fails."""

    @wraps(test)
    def patient(scenes, **parameters):
        for _ in range(2):
            try:
                return test(scenes, **parameters)
            except (AssertionError, ValueError):  # the latter from unpacking too many findings
                if not scenes.was_kept_waiting(scenes.last_judged):
                    raise
                scenes.record(scenes.last_judged)
        return test(scenes, **parameters)

    return patient


class Scenes:
    def __init__(self, folder, program, scenes, *words, **options):
        self._root, self._program, self._words, self._options = folder, PROGRAMS / program, words, options
        self._folders, self._queued_ns, self.last_judged = {}, {}, None
        self.record(*scenes)

    def record(self, *scenes):
        run = launch(Path(mkdtemp(dir=self._root)), *self._words, self._program, *scenes, **self._options)
        metas = {file: trace.meta for file in formats.find(run.folder) for trace in formats.read(file)}
        reports = [json.loads(line) for line in run.stdout.splitlines() if line.startswith("{")]  # not Gloo's
        for scene in scenes:
            queued_ns = {report["pid"]: report["queued_ns"] for report in reports if report["scene"] == scene}
            self._queued_ns[scene] = max(queued_ns.values())
            self._folders[scene] = Path(mkdtemp(dir=self._root))
            for file, meta in metas.items():
                if {meta.pid, meta.parent_pid} & queued_ns.keys():
                    shutil.copy(file, self._folders[scene])

    def trace(self, scene):
        (trace,) = Run(self._folders[scene]).traces
        return trace

    def was_kept_waiting(self, scene):
        """For a core, as the kernel tells."""
        return self._queued_ns[scene] > 50e6

    def findings(self, scene):
        self.last_judged = scene
        document = _summary(self._folders[scene])
        assert document["judged"].startswith("Judged"), document["judged"]
        return [SimpleNamespace(**finding) for finding in document["findings"]]

    def first(self, scene):
        findings = self.findings(scene)
        assert findings, f"{scene} has no finding"
        return findings[0]

    def complaints(self, scene):
        """Its findings, but for a slow step in the usual ops if the machine truly kept the scene off its core."""
        return [
            finding
            for finding in self.findings(scene)
            if not (self.was_kept_waiting(scene) and finding.kind == "slow-step" and "same ops" in finding.advice)
        ]

    def line(self, name):
        lines = self._program.read_text().splitlines()
        (number,) = (number for number, line in enumerate(lines, 1) if line.endswith(f"# blamed: {name}"))
        return f"{self._program.name}:{number}"
