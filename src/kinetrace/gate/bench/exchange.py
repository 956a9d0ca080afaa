"""What the runner and its worker tell each other, through files in one folder."""

from pathlib import Path

import msgspec

from kinetrace.formats.atomic import replacing
from kinetrace.gate.bench.result import Measurements
from kinetrace.gate.bench.suite import Case


class Exchange:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.traces = folder / "traces"
        self._case, self._measurements = folder / "case.msgpack", folder / "measurements.json"

    def assign(self, case: Case) -> None:
        self._case.write_bytes(msgspec.msgpack.encode(case))
        self.report(Measurements())

    def case(self) -> Case:
        return msgspec.msgpack.decode(self._case.read_bytes(), type=Case)

    def report(self, measurements: Measurements) -> None:
        with replacing(self._measurements) as file:
            file.write(msgspec.json.encode(measurements))

    def measurements(self) -> Measurements:
        return msgspec.json.decode(self._measurements.read_bytes(), type=Measurements)
