"""Judges a sweep: a program that plants a race on each output of many operators."""

from pathlib import Path

from harness import conflicts

SWEEP = Path(__file__).parent
#: Work stays pending until the host waits for it, which planting.py relies on.
AT_SYNC = {"NPUSAN_SIM_MODE": "at-sync"}


def labelled_accesses(result, labels):
    """By label: an access that conflicts with the one whose stack has that label for a file name,
    and whether the conflict is a finding."""
    found = {}
    for proved, part in [(False, "warnings"), (True, "findings")]:
        for conflict in conflicts(result.report[part]):
            if conflict["kind"] == "data_race":
                earlier, later = conflict["accesses"]
                for label in labels.intersection(frame["file"] for frame in later["stack"]):
                    found[label] = (earlier, proved)
    return found


def planted(result):
    lines = result.output.splitlines()
    return {line.removeprefix("planted ") for line in lines if line.startswith("planted ")}


def writers(result):
    """By label: the operator whose write the planted read was found to race with.

    Only a write whose part the device chooses may give a warning instead of a finding.
    """
    return {
        label: access["op"]
        for label, (access, proved) in labelled_accesses(result, planted(result)).items()
        if proved or access["extent"] == "indexed"
    }


def missed(result):
    """The outputs whose races were not found, each as `operator:output`."""
    labels = planted(result) - writers(result).keys()
    return {f"{label.split('/')[0]}:{label.split(':')[1]}" for label in labels}


def uncertain(result):
    """The operators that had a launch whose roles were not certain."""
    rows = result.report["coverage"]["unchecked"]
    return {row["name"] for row in rows if row["gap"] != "indexed" and row["kind"] != "kernel"}


def assert_all_found(result):
    print(f"{len(writers(result))} of {len(planted(result))} races found")
    assert len(planted(result)) > 50, result.text
    assert (missed(result), uncertain(result)) == (set(), set())
