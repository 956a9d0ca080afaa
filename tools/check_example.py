"""Checks that a capture holds all that examples/record.c records."""

import json
import subprocess
import sys

EXPECTED = {"complete": True, "dropped": 0, "steps": 20, "fill": 20, "sum": 20}


def main(capture: str) -> int:
    summary = subprocess.run([sys.executable, "-m", "kinetrace", "summary", "--json", capture], stdout=subprocess.PIPE)
    if summary.returncode:
        return summary.returncode
    (process,) = json.loads(summary.stdout)["processes"]
    facts = {**process, "steps": len(process["steps"]), **{op["name"]: op["count"] for op in process["ops"]}}
    found = {name: facts.get(name) for name in EXPECTED}
    print(f"{capture} has {found}" + ("" if found == EXPECTED else f", and should have {EXPECTED}"))
    return int(found != EXPECTED)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
