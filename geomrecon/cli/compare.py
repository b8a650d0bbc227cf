"""`geomrecon compare`: pairs the files up and scores each pair."""

import sys
from argparse import Namespace
from collections import defaultdict
from functools import partial
from pathlib import Path

import torch
from tqdm import tqdm

from geomrecon import io
from geomrecon._files import (
    UNSUPPORTED_MESH_SUFFIXES,
    check_output_path,
    check_writable,
    list_files,
    normalize_path,
    write_atomically,
)
from geomrecon._pytorch3d import Meshes
from geomrecon.cli.messages import describe, report
from geomrecon.cli.score_sheet import FORMATS, Row
from geomrecon.metrics import SurfaceScores, compare_meshes

MAX_SAMPLES = 10_000_000
_SIDE_FILE_SUFFIXES = (".mtl", ".bin", ".png", ".jpg", ".jpeg", ".webp")

_load = partial(io.load_mesh, dtype=torch.float64, allow_empty=True)
_NO_MESH = Meshes([torch.zeros(0, 3).double()], [torch.zeros(0, 3).long()])


def run(arguments: Namespace) -> int:
    pred, target, output = arguments.pred, arguments.target, arguments.output
    for path in (pred, target):
        path.stat()  # A mistyped path should fail before the long part.
    if output:
        _check_output(output, arguments.format)
        check_output_path(output, [pred, target])
    if arguments.samples > MAX_SAMPLES:
        raise ValueError(f"--samples must be at most {MAX_SAMPLES:,}")
    if pred.is_dir() != target.is_dir():
        raise ValueError(f"{pred} and {target} must be two files or two directories")

    if target.is_dir():
        rows = []
        pairs = _pair_files(pred, target)
        if output:
            check_output_path(output, (target / name for name in pairs))
            check_output_path(output, (pred / name for names in pairs.values() for name in names))
        for name, candidates in tqdm(pairs.items(), unit="mesh", leave=False, disable=None):
            rows.append(_score_or_fail(name, candidates, arguments))
    else:
        rows = [_score(target.name, _load(pred), target, arguments)]
    for row in rows:
        if row.problem:
            report("error", f"{row.name}: {row.problem}")

    form = arguments.format or (output.suffix[1:].lower() if output else "table")
    text = FORMATS.get(form, FORMATS["table"])(rows)
    if output:
        write_atomically(output, text.encode())
    else:
        sys.stdout.write(text)
    return int(any(row.problem for row in rows))


def _check_output(output: Path, output_format: str | None) -> None:
    output.parent.stat()
    check_writable(output)
    for path in (output, output.resolve()):
        suffix = path.suffix.lower()
        if suffix in (*io.MESH_SUFFIXES, *UNSUPPORTED_MESH_SUFFIXES, *_SIDE_FILE_SUFFIXES):
            raise ValueError(
                f"{path} is a mesh file's name, or that of a material, buffer or texture; "
                "--output should end in .txt, .json or .csv"
            )
    if output_format is None and output.suffix.lower() not in ("", ".txt", ".json", ".csv"):
        raise ValueError(f"{output} must end in .txt, .json or .csv, or else give --format")


def _pair_files(pred: Path, target: Path) -> dict[Path, list[Path]]:
    """For each target, the predictions at its relative path, or else with another suffix."""
    target_names, names_by_stem = _list_meshes(target), defaultdict(list)
    if not target_names:
        raise ValueError(f"{target} holds no file that ends in {', '.join(io.MESH_SUFFIXES)}")
    for name in _list_meshes(pred):
        names_by_stem[normalize_path(name).with_suffix("")].append(name)
    pairs = {}
    for name in target_names:
        candidates = names_by_stem[normalize_path(name).with_suffix("")]
        same_format = [path for path in candidates if path.suffix.lower() == name.suffix.lower()]
        pairs[name] = [name] if name in candidates else same_format or candidates
    if unpaired := sorted(set().union(*names_by_stem.values()).difference(*pairs.values())):
        report("warning", f"{len(unpaired)} in {pred} had no target, such as {unpaired[0]}")
    return pairs


def _list_meshes(directory: Path) -> list[Path]:
    names = list_files(directory)
    if unsupported := [name for name in names if name.suffix.lower() in UNSUPPORTED_MESH_SUFFIXES]:
        report(
            "warning",
            f"{len(unsupported)} in {directory} are in a format that is not read, "
            f"such as {unsupported[0]}",
        )
    return [name for name in names if name.suffix.lower() in io.MESH_SUFFIXES]


def _score_or_fail(name: Path, candidates: list[Path], arguments: Namespace) -> Row:
    """Without a usable prediction the pair fails. Without a usable target it has no score."""
    pred, problem = _NO_MESH, None
    try:
        if not candidates:
            raise ValueError("there is no prediction")
        if len(candidates) > 1:
            raise ValueError(f"the prediction could be {' or '.join(map(str, candidates))}")
        pred = _load(arguments.pred / candidates[0])
    except (OSError, ValueError) as error:
        problem = describe(error)
    try:
        row = _score(name.as_posix(), pred, arguments.target / name, arguments)
    except (OSError, ValueError) as error:
        return Row(name.as_posix(), "bad target", describe(error), {})
    return row._replace(problem=problem or row.problem)


def _score(name: str, pred: Meshes, target_path: Path, arguments: Namespace) -> Row:
    target = _load(target_path)
    scores = compare_meshes(
        pred,
        target,
        thresholds=arguments.thresholds,
        num_samples=arguments.samples,
        rescale_to=None if arguments.no_rescale else 10.0,
    )
    if scores.chamfer.isfinite():
        return Row(name, "ok", None, _named(scores, arguments.thresholds))
    if not compare_meshes(target, target, num_samples=1).chamfer.isfinite():
        raise ValueError(f"{target_path} has no surface")
    if scores.chamfer.isnan():
        scores = compare_meshes(_NO_MESH, target, thresholds=arguments.thresholds)
    return Row(name, "failed", "the prediction is empty", _named(scores, arguments.thresholds))


def _named(scores: SurfaceScores, thresholds: list[float]) -> dict[str, float]:
    named: dict[str, float] = {}
    for name, values in scores._asdict().items():
        labels = [name] if values.ndim == 1 else [f"{name}@{limit:g}" for limit in thresholds]
        named.update(zip(labels, values.flatten().tolist(), strict=True))
    return named
