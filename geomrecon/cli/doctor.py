"""`geomrecon doctor`. Checks run in a child process, because a mismatched build can crash."""

import os
import platform
import tempfile
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from multiprocessing import get_context
from typing import NamedTuple

import geomrecon
from geomrecon._extras import MissingExtraError
from geomrecon.cli.messages import describe

_LIBRARIES = {
    "numpy": "numpy",
    "numba": "numba",
    "pillow": "PIL.Image",
    "orjson": "orjson",
    "mapbox-earcut": "mapbox_earcut",
    "tifffile": "tifffile",
    "imagecodecs": "imagecodecs",
    "tqdm": "tqdm",
    "cachetools": "cachetools",
    "javaproperties": "javaproperties",
    "pydantic": "pydantic",
}


class _Check(NamedTuple):
    name: str
    probe: Callable[[], str]
    fix: str
    needs: tuple[str, ...] = ()


def run(_: Namespace) -> int:
    _show("ok", "geomrecon", geomrecon.__version__)
    _show("ok", "python", f"{platform.python_version()} on {platform.platform()}")
    failed: dict[str, str] = {}
    pool = _new_child()
    for name, probe, fix, needs in _checks():
        if missing := [need for need in needs if need in failed]:
            _show("skip", name, f"needs {' and '.join(missing)}")
            continue
        try:
            _show("ok", name, pool.submit(probe).result())
        except BrokenProcessPool:
            _show("FAIL", name, "it crashed Python")
            failed[name], pool = fix, _new_child()
        except Exception as error:
            _show("FAIL", name, describe(error))
            failed[name] = fix
    pool.shutdown()
    print("\nTo fix:" if failed else "\nNothing to fix.")
    for name, fix in failed.items():
        print(f"- {name}: {fix}")
    return int(bool(failed))


def _new_child() -> ProcessPoolExecutor:
    """Not a forked one, where the kernels would keep to one thread."""
    return ProcessPoolExecutor(1, get_context("spawn"))


def _show(status: str, name: str, detail: str) -> None:
    print(f"{status:<5}{name:<15}{' '.join(detail.split())}", flush=True)


def _checks() -> list[_Check]:
    prebuilt = "install geomrecon's `prebuilt` extra (pip install '.[prebuilt]' in the checkout)"
    return [
        *(
            _Check(name, partial(_library, name, module), f"pip install --force-reinstall {name}")
            for name, module in _LIBRARIES.items()
        ),
        _Check("numba jit", _check_jit, "unset NUMBA_DISABLE_JIT, or upgrade numba", ("numba",)),
        _Check("torch", _torch, f"install torch 2.5 or later, or {prebuilt}"),
        _Check("devices", _devices, "install a GPU driver that suits this torch", ("torch",)),
        _Check(
            "pytorch3d",
            _pytorch3d,
            f"build it for this torch, take both from conda-forge, or {prebuilt}",
            ("torch",),
        ),
        _Check(
            "torchmetrics",
            partial(_library, "torchmetrics", "torchmetrics"),
            "pip install --force-reinstall --no-deps torchmetrics",
            ("torch",),
        ),
        _Check(
            "extras",
            _extras,
            "reinstall what fails to import; torchvision must be the build for this torch",
            ("torch", "pytorch3d"),
        ),
        _Check(
            "subpackages",
            _import_subpackages,
            "reinstall or upgrade the library that the error names",
            (*_LIBRARIES, "torch", "pytorch3d", "torchmetrics", "extras"),
        ),
        _Check(
            "cpu kernels",
            partial(_kernels, "cpu"),
            "upgrade numba, or set GEOMRECON_PORTABLE=1 to run the slower PyTorch kernels",
            ("numpy", "numba", "numba jit", "torch", "pytorch3d"),
        ),
        _Check(
            "cuda kernels",
            partial(_kernels, "cuda"),
            "build PyTorch3D with CUDA (FORCE_CUDA=1), or keep tensors on the CPU",
            ("torch", "devices", "pytorch3d"),
        ),
        _Check(
            "mesh files",
            _mesh_files,
            "upgrade numba and numpy",
            (*_LIBRARIES, "numba jit", "torch", "pytorch3d"),
        ),
    ]


def _library(name: str, module: str) -> str:
    import_module(module)
    return version(name)


def _check_jit() -> str:
    import numba

    if numba.config.DISABLE_JIT:
        raise RuntimeError("NUMBA_DISABLE_JIT is set")
    return "enabled"


def _import_subpackages() -> str:
    """Import every subpackage but those whose extra is not installed."""
    imported_names = []
    for name in geomrecon._SUBPACKAGES:
        try:
            getattr(geomrecon, name)
            imported_names.append(name)
        except MissingExtraError:
            continue
    return " ".join(imported_names)


def _extras() -> str:
    found = {name: find_spec(name) for name in ("torchvision", "lightning", "plotly")}
    return ", ".join(
        f"{name} {_library(name, name) if spec else 'not installed'}"
        for name, spec in found.items()
    )


def _torch() -> str:
    import torch

    if not hasattr(torch.library, "infer_schema"):
        raise RuntimeError(f"{torch.__version__} is too old")
    return f"{torch.__version__}, " + (
        f"CUDA {torch.version.cuda}" if torch.version.cuda else "CPU"
    )


def _devices() -> str:
    import torch

    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    cpu = f"CPU with {torch.get_num_threads()} threads of {os.cpu_count()}"
    return ", ".join([cpu, *(gpus or ["no GPU"])])


def _pytorch3d() -> str:
    try:
        import_module("geomrecon._pytorch3d")
    except ImportError as error:  # The advice in it is printed at the end.
        raise ImportError(str(error.__cause__)) from None
    return str(import_module("pytorch3d").__version__)


def _kernels(device: str) -> str:
    """Run each family of kernels on a ball whose answers are known."""
    import torch
    from pytorch3d.utils import ico_sphere

    from geomrecon import metrics, ops
    from geomrecon._kernels.registry import body_name

    if device == "cuda" and not torch.cuda.is_available():
        return "none to run, without a GPU"
    ball = ico_sphere(2).scale_verts(0.4).to(device)
    camera = geomrecon.Camera.from_fov(30, (16, 16)).look_at((0, 0, 3)).to(device)
    at_rest = geomrecon.Pose(torch.eye(1, 4), torch.zeros(1, 3)).to(device)
    raster, voxels = ops.rasterize(ball, camera), ops.voxelize(ball.extend(2), 8)
    snapped = ops.SurfaceSnapping(learnable=False)(ball, raster.normals, camera)
    errors = {
        "rasterize": raster.depth[0, 8, 8] - 2.6,
        "voxelize": voxels[0, 4, 4, 4] - voxels[0, 0, 0, 0] - 1,
        "project": ops.project_voxels(voxels, at_rest, camera)[0, 8, 8] - 1,
        "snap": (snapped.verts_packed() - ball.verts_packed()).norm(),
        "compare": metrics.compare_meshes(ball, ball).f1[0, -1] - 1,
    }
    if wrong := [name for name, error in errors.items() if not abs(error) < 0.05]:
        raise RuntimeError(f"wrong results from {', '.join(wrong)}")
    names = {"numba": "tuned (Numba)", "triton": "tuned (Triton)", "portable": "portable (PyTorch)"}
    return f"{names[body_name('snap', torch.device(device))]}: {', '.join(errors)}"


def _mesh_files() -> str:
    from pytorch3d.utils import ico_sphere

    from geomrecon import io

    with tempfile.TemporaryDirectory() as folder:
        for suffix in io.MESH_SUFFIXES:
            io.save_mesh(f"{folder}/ball{suffix}", ico_sphere(0))
            io.load_mesh(f"{folder}/ball{suffix}")
    return " ".join(io.MESH_SUFFIXES)
