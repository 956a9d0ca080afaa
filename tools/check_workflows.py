"""Checks that each job of the workflows tests the build that it needs, and only through the Makefile."""

import os
import re
import subprocess
import sys
from collections.abc import Collection, Iterator
from itertools import takewhile
from pathlib import Path

import msgspec

from tools import workflow
from tools.workflow import Job, Step, expression, tidy

ROOT = Path(__file__).parents[1]
# Every other target tests a build, so a new one is held to the rules until it is listed here.
WITHOUT_A_BUILD = {"dist", "lint", "lint-workflows", "sanitize", "system-packages", "nightly-plan"}
# The inputs with which an action reaches beyond this run and its commit.
ELSEWHERE = {"ref", "repository", "run-id", "artifact-ids"}

Jobs = dict[str, Job]


def make_targets() -> set[str]:
    """Those that have a rule: a name that is only listed as phony would do nothing, and pass."""
    command = ("make", "--print-data-base", "--question", "--no-builtin-rules", "DIST_ID=any", ".DEFAULT")
    clean = {"PATH": os.environ["PATH"], "LC_ALL": "C"}
    database = subprocess.run(command, cwd=ROOT, env=clean, capture_output=True, text=True).stdout
    rules = (re.search(r"(?m)^([\w-]+):( [^=\n]+)?$", entry) for entry in database.split("\n\n"))
    return {rule[1] for rule in rules if rule and (rule[2] or "recipe to execute" in rule.string)}


def faults(jobs: Jobs, targets: Collection[str]) -> Iterator[str]:
    builders = [name for name, job in jobs.items() if "dist" in job.targets]
    if len(builders) > 1:
        yield f"{' and '.join(builders)} each run `make dist`. Build once."
    for name, job in jobs.items():
        found = [*_commands(job, targets), *_references(job, jobs), *_shards(job, jobs), *_shard_check(job, jobs)]
        found += _origins(job, jobs)
        if name in builders:
            found += _building(job)
        if job.targets - WITHOUT_A_BUILD:
            found += _testing(job, jobs, builders)
        yield from (f"job {name} {fault}" for fault in dict.fromkeys(found))


def _commands(job: Job, targets: Collection[str]) -> Iterator[str]:
    if job.uses:
        yield f"calls the workflow {job.uses}, into which this check cannot see. Give it steps."
    for step in (step for step in job.steps if step.run is not None):
        if not job.targets_of(step):
            yield f"runs {step.run!r}, which is not `make TARGET [NAME=VALUE]...`. Move it into the Makefile."
        elif Path(step.folder) != Path():
            yield f"runs make in {step.folder}, whose dist is not the one that is uploaded and downloaded."
    for step in (step for step in job.steps if step.uses and not step.uses.startswith("actions/")):
        yield f"uses {step.uses}, into which this check cannot see. Move its work into the Makefile."
    for target in sorted(job.targets - {*targets}):
        yield f"runs `make {target}`, and the Makefile has no such target."


def _references(job: Job, jobs: Jobs) -> Iterator[str]:
    """GitHub makes an empty string of each of these faults."""
    for other in job.needed:
        if other not in jobs:
            yield f"needs {other}, and there is no such job."
    for other, output in re.findall(r"\bneeds\.([\w-]+)\.outputs\.([\w-]+)", job.text):
        if other not in job.needed:
            yield f"uses an output of {other}, which it does not need."
        elif other in jobs and output not in jobs[other].outputs:
            yield f"uses the output {output}, which {other} does not declare."


def _origins(job: Job, jobs: Jobs) -> Iterator[str]:
    """Whatever folder it goes to, all that a job fetches is of this run."""
    earlier = [step for name in job.needed if name in jobs for step in jobs[name].steps]
    uploaded = {step.input("name") for step in earlier if step.is_action("upload-artifact")}
    for step in job.steps:
        downloads, name = step.is_action("download-artifact"), step.input("name")
        if (downloads or step.is_action("checkout")) and (keys := sorted(step.inputs.keys() & ELSEWHERE)):
            verb = "downloads" if downloads else "checks out"
            yield f"{verb} by {' and '.join(keys)}, which may name another run or commit."
        if downloads and name and name not in uploaded and not _moves_dist(step, "download-artifact"):
            yield f"downloads {name}, which no job that it needs uploads under that name."


def _building(job: Job) -> Iterator[str]:
    if job.strategy.matrix:
        yield "builds in a matrix, whose output is that of whichever part ends last. Build once."
    before = takewhile(lambda step: "dist" not in job.targets_of(step), job.steps)
    if any(_moves_dist(step, "upload-artifact") for step in before):
        yield "uploads dist before `make dist`."
    output = job.output_of("dist", "identity")
    if output is None:
        yield "declares no output with the identity that `make dist` prints."
        return
    identity = tidy(job.outputs[output])
    names = [step.input("name") for step in job.steps if _moves_dist(step, "upload-artifact")]
    if names != [identity]:
        yield f"uploads dist as {' and '.join(names) or 'nothing'}, and its build is {identity}."


def _testing(job: Job, jobs: Jobs, builders: list[str]) -> Iterator[str]:
    builder = next((name for name in job.needed if name in builders), None)
    if builder is None:
        yield f"tests a build, and needs no job that runs `make dist` (it needs {', '.join(job.needed) or 'none'})."
        return
    if (output := jobs[builder].output_of("dist", "identity")) is None:
        return  # the builder's fault
    identity = expression(f"needs.{builder}.outputs.{output}")
    downloaded = verified = False
    for step in job.steps:
        if _moves_dist(step, "download-artifact"):
            downloaded, verified = True, False
            if step.input("name") != identity:
                yield f"downloads {step.input('name') or 'any artifact'}, and the build that it needs is {identity}."
        targets = [target for target in job.targets_of(step) if target not in WITHOUT_A_BUILD]
        if targets and (given := job.variable(step, "DIST_ID")) != identity:
            yield f"has DIST_ID {'unset' if given is None else given}, and the build that it needs is {identity}."
        if targets == ["dist-verify"]:
            verified = downloaded and step.condition is None and not step.may_fail
        elif targets and not verified:
            lack = "`make dist-verify` has had to pass" if downloaded else "it downloads the build into dist"
            yield f"runs `make {' '.join(targets)}` before {lack}."


def _moves_dist(step: Step, action: str) -> bool:
    return step.is_action(action) and Path(step.input("path")).parts[:1] == ("dist",)


def _shards(job: Job, jobs: Jobs) -> Iterator[str]:
    """The Makefile has the only list."""
    plans = [
        expression(f"fromJSON(needs.{name}.outputs.{output})")
        for name in job.needed
        if name in jobs and (output := jobs[name].output_of("nightly-plan", "shards"))
    ]
    for step in (step for step in job.steps if "nightly-shard" in job.targets_of(step)):
        if list(job.matrix) != ["shard"] or tidy(job.matrix["shard"]) not in plans:
            yield f"has the matrix {job.strategy.matrix}, and not just `shard` from the output of `make nightly-plan`."
        if (shard := job.variable(step, "SHARD")) != expression("matrix.shard"):
            yield f"runs the shard {shard}, and not the one in its matrix."


def _shard_check(job: Job, jobs: Jobs) -> Iterator[str]:
    if "nightly-check" not in job.targets:
        return
    for name, other in jobs.items():
        if "nightly-shard" in other.targets and name not in job.needed:
            yield f"checks the shards, and does not need {name}, which runs them."
    if not re.search(r"always\(\)|!\s*cancelled\(\)", str(job.condition)):
        yield "would be skipped after a shard's job has failed. Give it `if: ${{ !cancelled() }}`."


def main(folder: Path = ROOT / ".github" / "workflows") -> int:
    files, targets = sorted(folder.glob("*.y*ml")), make_targets()
    found = [] if files else [f"{folder} has no workflows."]
    for file in files:
        try:
            found += [f"{file.name}: {fault}" for fault in faults(workflow.read(file), targets)]
        except msgspec.MsgspecError as error:
            found.append(f"{file.name} is not a workflow: {error}")
    print("\n".join(found) or f"{len(files)} workflows test the builds that they need.")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
