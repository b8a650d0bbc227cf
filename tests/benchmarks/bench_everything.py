"""Every public function, layer, dataset, reader and command at three sizes, worst ratio first.

Arguments choose the cases whose labels contain them.
"""

import contextlib
import inspect
import math
import sys
import tempfile
import time
from dataclasses import is_dataclass
from importlib import import_module

import torch

import geomrecon
from geomrecon.cli.arguments import COMMANDS
from tests.benchmarks.harness import data_folder, median_seconds
from tests.benchmarks.survey.cases import CASES, Size
from tests.furniture import models as furniture

PACKAGES = "geometry ops fitting losses metrics io viz data models scenes training".split()  # noqa: SIM905
# These take hours, and docs/results.md gives their times; or they have no input to grow.
UNTIMED = {"run_experiment", "run_mesh_experiment", "run_scene_experiment", "available"}
UNTIMED |= {"geomrecon experiment", "geomrecon doctor"}
SLOW_SECONDS = 0.5


def check_coverage():
    """Records do no work, so they need no case."""
    public = {f"geomrecon {name}" for name, *_ in COMMANDS}
    for package in (getattr(geomrecon, name) for name in PACKAGES):
        for name in package.__all__:
            value = getattr(package, name)
            record = inspect.isclass(value) and (is_dataclass(value) or issubclass(value, tuple))
            public |= {name} if callable(value) and not record else set()
    covered = {name for _, _, names in CASES.values() for name in names}
    assert not (missing := public - covered - UNTIMED), f"no case for {sorted(missing)}"


def timed_once(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def run_case(build):
    """For each size: our seconds, and the fastest alternative's name and seconds."""
    results, hopeless = [], set()
    for size in map(Size, range(3)):
        torch.manual_seed(0)
        ours, others, check = build(size)
        functions = {None: ours} | {n: f for n, f in (others or {}).items() if n not in hopeless}
        if size == 0:
            ours()  # It compiles here.
        seconds, outputs = {}, {}
        for name, function in functions.items():
            outputs[name], seconds[name] = timed_once(function)
            if name:
                check(outputs[None], outputs[name])
        quick = [name for name, taken in seconds.items() if taken < SLOW_SECONDS or not size]
        if functions.keys() != {None} or seconds[None] < SLOW_SECONDS:
            medians = median_seconds([functions[name] for name in quick], 0.03, warm_up=False)
            seconds |= zip(quick, medians, strict=True)
        own, best = seconds.pop(None), min(seconds, key=seconds.get, default=None)
        hopeless |= {n for n, taken in seconds.items() if taken > max(5 * seconds[best], 0.1)}
        results.append((own, best, seconds.get(best)))
    return results


def number(value):
    return (
        f"{value:,.0f}"
        if value >= 100
        else f"{value:.{max(1 - math.floor(math.log10(value)), 0)}f}"
    )


def print_tables(results):
    def worst(label):
        return min(theirs / own for own, best, theirs in results[label] if best)

    def name(label):
        code, comma, rest = label.partition(",")
        return f"`{code}`{comma}{rest} | {CASES[label][1]}"

    raced = sorted((label for label in results if results[label][0][1]), key=worst)
    print("\n| call | usual input | ms | faster by: tiny | usual | large | than |")
    print("| --- | --- | --- | ---: | ---: | ---: | --- |")
    for label in raced:
        times = " / ".join(number(1e3 * own) for own, *_ in results[label])
        ratios = [
            f"{number(theirs / own)}×" if best else "" for own, best, theirs in results[label]
        ]
        rivals = " / ".join(dict.fromkeys(best for _, best, _ in results[label] if best))
        print(f"| {name(label)} | {times} | {' | '.join(ratios)} | {rivals} |")
    print("\n| call | usual input | ms: tiny | usual | large |\n| --- | --- | ---: | ---: | ---: |")
    for label in (label for label in results if label not in raced):
        print(f"| {name(label)} | {' | '.join(number(1e3 * own) for own, *_ in results[label])} |")


def main(wanted):
    if not furniture() or not data_folder():
        return print("everything: skipped without the outside data", file=sys.stderr)
    for part in ("geometry", "ops", "scores", "files", "models", "commands"):
        import_module(f"tests.benchmarks.survey.{part}")
    check_coverage()
    results = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for label, (build, *_) in CASES.items():
            if not wanted or any(word in label for word in wanted):
                print(label, file=sys.stderr, flush=True)
                results[label] = run_case(build)
    return print_tables(results)


if __name__ == "__main__":
    main(sys.argv[1:])
