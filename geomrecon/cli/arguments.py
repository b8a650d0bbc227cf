"""Every subcommand's arguments. Nothing here imports torch, so `--help` is quick."""

import argparse
import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from geomrecon import __version__
from geomrecon.cli.messages import report

_MESH = "an OBJ, PLY, OFF, STL, GLB, glTF (.gltf), VTK or VTU file"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        report("error", f"{message} (see `{self.prog} --help`)")
        self.exit(2)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="geomrecon", description="Reconstruct, refine and score 3D shapes.")
    parser.add_argument("--version", action="version", version=f"geomrecon {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, add_arguments, summary in COMMANDS:
        command = commands.add_parser(name, help=summary, description=summary)
        if add_arguments:
            add_arguments(command)
    return parser


def _reconstruct(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("photos", type=Path, nargs="+", help="JPEG or PNG files, or directories of them")
    add(
        "-o",
        "--output",
        type=Path,
        default=Path("reconstructions"),
        help="receives a directory for each photo (default: reconstructions)",
    )
    add(
        "--weights",
        type=Path,
        help="a model's file or a run's directory (default: the bundled one)",
    )
    add(
        "--min-score",
        type=parse_fraction,
        default=0.5,
        help="drop less certain objects (default: 0.5)",
    )
    focal = parser.add_mutually_exclusive_group().add_argument
    focal(
        "--focal-pixels", type=parse_positive_float, metavar="F", help="the focal length in pixels"
    )
    focal(
        "--focal-35mm",
        type=parse_positive_float,
        metavar="MM",
        help="or its full-frame equivalent (default: from EXIF, or else 30)",
    )


def _snap(parser: argparse.ArgumentParser) -> None:
    _cues(parser, needs_normals=True)
    add = parser.add_argument
    add(
        "--alpha",
        type=parse_positive_float,
        default=1.0,
        help="the weight of the normals (default: 1)",
    )


def _refine(parser: argparse.ArgumentParser) -> None:
    _cues(parser, needs_normals=False)
    add = parser.add_argument
    add("--unknown", type=Path, help="an image of where something may hide the object")
    add("--unknown-label", type=parse_labels, metavar="LABEL", help="as --mask-label")
    add("--keep-faces", action="store_true", help="do not split coarse faces")


def _cues(parser: argparse.ArgumentParser, needs_normals: bool) -> None:
    add = parser.add_argument
    add("mesh", type=Path, help=_MESH)
    add(
        "normal_map",
        type=Path,
        nargs=None if needs_normals else "?",
        help="an image, npy or npz file, the size of the camera's image",
    )
    add("camera", type=Path, help="a JSON file with K and image_size")
    add("-o", "--output", type=Path, required=True, help="the mesh file to write")
    add("--mask", type=Path, help="an image of where the object is visible")
    add(
        "--mask-label",
        type=parse_labels,
        metavar="LABEL",
        help="which value of --mask is the object: an integer, several separated by commas, "
        "a colour as #RRGGBB, or alpha",
    )
    add("--mask-key", metavar="KEY", help="the array to read, if --mask is an npz file")
    add(
        "--normal-frame",
        metavar="FRAME",
        help="the normal map's axes: opencv, pytorch3d, opengl, omnidata, marigold or dsine "
        "(default: opencv)",
    )
    add(
        "--no-frame-check",
        action="store_true",
        help="use a normal map even if it faces away from the camera or mirrors the mesh's normals",
    )
    add(
        "--normal-encoding",
        metavar="ENCODING",
        help="vectors, or colours in the range 0-1, 0-255 or 0-65535 (default: detected)",
    )
    add("--normal-key", metavar="KEY", help="the array to read, if the normal map is an npz file")


def parse_labels(text: str) -> list[int | str]:
    return [int(part) if part.strip("- ").isdecimal() else part.strip() for part in text.split(",")]


def _compare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("pred", type=Path, help=f"the prediction: {_MESH}, or a directory of them")
    add("target", type=Path, help="the true mesh, or a directory with the same file names")
    add(
        "--format",
        choices=("table", "json", "csv"),
        help="default: the suffix of --output, or else table",
    )
    add("-o", "--output", type=Path, help="write to this file instead of standard output")
    add(
        "--samples",
        type=parse_positive_int,
        default=10_000,
        help="points on each mesh (default: 10000)",
    )
    add(
        "--thresholds",
        type=parse_distances,
        default=[0.1, 0.3, 0.5],
        metavar="D,D,...",
        help="for precision, recall and F1 (default: 0.1,0.3,0.5)",
    )
    add(
        "--no-rescale",
        action="store_true",
        help="keep the files' units; by default the target's longest side becomes 10",
    )


def _voxelize(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("mesh", type=Path, help=_MESH)
    add("-o", "--output", type=Path, required=True, help="the binvox or npy file to write")
    add(
        "-r",
        "--resolution",
        type=parse_resolution,
        default="32",
        metavar="N",
        help="cells a side, or three counts as Z,Y,X (default: 32)",
    )
    add("--no-fill", action="store_true", help="set only the cells on the surface")
    add(
        "--no-fit",
        action="store_true",
        help="take the mesh as it lies in the cube from -0.5 to 0.5, without centring or scaling",
    )


def _rooms(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("output", type=Path, help="a new or empty directory")
    for split, size in (("train", 100), ("val", 10), ("test", 10)):
        add(
            f"--{split}",
            type=parse_non_negative_int,
            default=size,
            metavar="N",
            help=f"rooms (default: {size})",
        )
    add(
        "--furniture",
        nargs="+",
        action="extend",
        metavar="SOURCE",
        help="procedural (default), a directory of meshes, or Sweet Home 3D libraries",
    )
    add("--seed", type=parse_non_negative_int, default=0, help="default: 0")
    add(
        "--image-size",
        type=parse_positive_int,
        nargs=2,
        default=[192, 256],
        metavar=("H", "W"),
        help="default: 192 256",
    )


def _check(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("root", type=Path, help="a directory with dataset.json, or Pix3D's directory")
    add("--split", help="a split's name, or one of Mesh R-CNN's split files (default: all)")
    add("-o", "--output", type=Path, help="a new or empty directory, for an image of each record")
    add(
        "--min-iou",
        type=parse_fraction,
        default=0.9,
        metavar="IOU",
        help="the least overlap of a posed mesh with its mask (default: 0.9)",
    )


def _settings(parser: argparse.ArgumentParser, default: str) -> None:
    add = parser.add_argument
    add("-c", "--config", help=f"cpu, paper, cpu_meshes, pix3d or a YAML file (default: {default})")
    add(
        "-s",
        "--set",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME=VALUE",
        help="change settings, such as model.name=silhouette_explicit",
    )


def _train(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="for the weights, checkpoint, logs and images")
    _settings(parser, "the directory's own config.yaml, or else cpu")


def _evaluate(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("weights", type=Path, help="a model's safetensors file, or a run's directory")
    _settings(parser, "the config.yaml beside the weights")
    add("--split", choices=("train", "val", "test"), default="test", help="default: test")
    add("--json", type=Path, help="also write the figures to this file")


def _experiment(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, help="for the runs, the cached features and the report")
    add(
        "--furniture",
        action="append",
        help="real furniture: Sweet Home 3D libraries, or a directory of meshes; may be repeated",
    )
    add(
        "--paper",
        choices=("silhouettes", "snapping", "both"),
        default="silhouettes",
        help="whose models; both sets the scene model against them (default: silhouettes)",
    )
    _settings(parser, "cpu for silhouettes, or else cpu_meshes")
    add("--seeds", type=parse_positive_int, help="runs of each model (default: 3)")
    add("--detector-steps", type=parse_positive_int, help="default: 3000")
    add("--split", choices=("val", "test"), default="test", help="to report on (default: test)")


def _parse_number[Number: (int, float)](
    text: str, kind: type[Number], is_valid: Callable[[Number], bool], expected: str
) -> Number:
    with suppress(ValueError):
        if is_valid(value := kind(text)):
            return value
    raise argparse.ArgumentTypeError(f"must be {expected}, got {text!r}")


def parse_non_negative_int(text: str) -> int:
    return _parse_number(text, int, lambda value: value >= 0, "an integer of 0 or more")


def parse_positive_int(text: str) -> int:
    return _parse_number(text, int, lambda value: value > 0, "an integer above 0")


def parse_fraction(text: str) -> float:
    return _parse_number(text, float, lambda value: 0 <= value <= 1, "from 0 to 1")


def parse_positive_float(text: str) -> float:
    return _parse_number(text, float, lambda value: 0 < value < math.inf, "a number above 0")


def parse_distances(text: str) -> list[float]:
    return [parse_positive_float(part) for part in text.split(",")]


def parse_resolution(text: str) -> list[int]:
    counts = [parse_positive_int(part) for part in text.split(",")]
    if len(counts) not in (1, 3):
        raise argparse.ArgumentTypeError(f"must be one count or three, got {text}")
    return counts * (3 // len(counts))


COMMANDS = (
    ("reconstruct", _reconstruct, "turn photos of furniture into 3D scenes"),
    ("snap", _snap, "move a mesh's vertices so that its faces follow a normal map"),
    ("refine", _refine, "fit a mesh to a mask's outline, a normal map, or both"),
    ("compare", _compare, "score a mesh, or a directory of them, by Mesh R-CNN's protocol"),
    ("voxelize", _voxelize, "turn a mesh into a grid of voxels"),
    ("rooms", _rooms, "write generated rooms as a dataset directory"),
    ("check", _check, "name the records of a dataset whose posed meshes miss their masks"),
    ("train", _train, "train a reference model, or resume a run that was stopped"),
    ("evaluate", _evaluate, "print its paper's tables for a trained model"),
    ("experiment", _experiment, "train and compare the models of a paper"),
    ("doctor", None, "check the installation and say what to fix"),
)
