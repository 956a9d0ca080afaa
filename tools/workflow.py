"""Reads the jobs of a GitHub workflow: what they need, what they declare, and which make targets their steps run."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

_EXPRESSION = re.compile(r"\$\{\{\s*(.*?)\s*\}\}", re.DOTALL)
_MATRIX_VALUE = re.compile(r"\$\{\{matrix\.([\w-]+)\}\}")
_SHELL_SYNTAX = re.compile(r"[\n;&|<>`()$#]")


def tidy(value: object) -> str:
    """The text with no spaces around its expressions, so that equal ones compare equal."""
    return _EXPRESSION.sub(lambda found: "${{" + found[1] + "}}", str(value)).strip()


def expression(inner: str) -> str:
    return "${{" + inner + "}}"


@dataclass(frozen=True)
class Make:
    targets: list[str]  # any option counts as one, and so is never a known target
    variables: dict[str, str]


class Step(msgspec.Struct):
    id: str = ""
    run: str | None = None
    uses: str = ""
    inputs: dict[str, Any] = msgspec.field(default_factory=dict, name="with")
    env: dict[str, Any] = {}
    folder: str = msgspec.field(default=".", name="working-directory")
    condition: str | bool | None = msgspec.field(default=None, name="if")
    may_fail: str | bool = msgspec.field(default=False, name="continue-on-error")

    def is_action(self, name: str) -> bool:
        return self.uses.partition("@")[0] == f"actions/{name}"

    def input(self, name: str) -> str:
        return tidy(self.inputs.get(name, ""))

    def make(self) -> Make | None:
        """None unless the step is one call of make and nothing more."""
        command = tidy(self.run)
        if self.run is None or _SHELL_SYNTAX.search(_EXPRESSION.sub("", command)):
            return None
        try:
            words = shlex.split(command)
        except ValueError:
            return None
        if words[:1] != ["make"]:
            return None
        settings = [word for word in words[1:] if re.match(r"\w+=", word)]
        variables = dict(word.split("=", 1) for word in settings)
        return Make([word for word in words[1:] if word not in settings], variables)


class Strategy(msgspec.Struct):
    matrix: dict[str, Any] | str = {}


class Job(msgspec.Struct):
    needs: list[str] | str = []
    uses: str = ""
    outputs: dict[str, str] = {}
    env: dict[str, Any] = {}
    condition: str | bool | None = msgspec.field(default=None, name="if")
    strategy: Strategy = msgspec.field(default_factory=Strategy)
    steps: list[Step] = []
    text: str = ""  # all of the job, with the keys that are not read above

    @property
    def needed(self) -> list[str]:
        return [self.needs] if isinstance(self.needs, str) else self.needs

    @property
    def matrix(self) -> dict[str, Any]:
        return self.strategy.matrix if isinstance(self.strategy.matrix, dict) else {}

    @property
    def targets(self) -> set[str]:
        return {target for step in self.steps for target in self.targets_of(step)}

    def targets_of(self, step: Step) -> list[str]:
        """In all parts of the matrix."""
        make = step.make()
        return [target for word in (make.targets if make else []) for target in self._values(word)]

    def variable(self, step: Step, name: str) -> str | None:
        """As make would see it in that step."""
        make = step.make()
        value = {**self.env, **step.env, **(make.variables if make else {})}.get(name)
        return None if value is None else tidy(value)

    def output_of(self, target: str, name: str) -> str | None:
        """The job's output that passes on what `make target` prints as `name`."""
        printed = [expression(f"steps.{s.id}.outputs.{name}") for s in self.steps if target in self.targets_of(s)]
        return next((output for output, value in self.outputs.items() if tidy(value) in printed), None)

    def _values(self, word: str) -> Iterator[str]:
        found = _MATRIX_VALUE.fullmatch(word)
        if not found or not isinstance(self.matrix.get(found[1]), list):
            yield word
            return
        yield from map(str, self.matrix[found[1]])
        yield from (str(extra[found[1]]) for extra in self.matrix.get("include", []) if found[1] in extra)


class _Workflow(msgspec.Struct):
    jobs: dict[str, dict[str, Any]]
    env: dict[str, Any] = {}


def read(file: Path) -> dict[str, Job]:
    document = msgspec.yaml.decode(file.read_bytes(), type=dict[Any, Any])
    document.pop(True, None)  # to YAML 1.1, the key `on` is a boolean
    workflow = msgspec.convert(document, _Workflow)
    jobs = {name: msgspec.convert({**job, "text": repr(job)}, Job) for name, job in workflow.jobs.items()}
    return {name: msgspec.structs.replace(job, env=workflow.env | job.env) for name, job in jobs.items()}
