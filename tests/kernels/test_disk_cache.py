"""The cache of compiled functions. Importing a module anew stands for starting a new process."""

import importlib.util
import resource
import shutil
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from geomrecon._kernels import disk_cache
from tests.isolated import run_python

SOURCE = "from geomrecon._kernels.cpu import jit\n@jit\ndef get_first(x):\n    return x[0]\n"
# One bit pattern of `uint8`, read as `uint16`, gives another value: wrong machine code shows.
ARRAYS = np.array([7, 1], np.uint8), np.array([300], np.uint16)


@pytest.fixture
def import_function(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user_cache"))
    (tmp_path / "cached_module.py").write_text(SOURCE)

    def import_function():
        spec = importlib.util.spec_from_file_location(
            "cached_module", tmp_path / "cached_module.py"
        )
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "cached_module", module)
        spec.loader.exec_module(module)
        return module.get_first

    return import_function


def count_cache_hits(function):
    assert [function(array) for array in ARRAYS] == [7, 300]
    return sum(function.stats.cache_hits.values())


def flip_bit(contents):
    middle = len(contents) // 2
    return contents[:middle] + bytes([contents[middle] ^ 1]) + contents[middle + 1 :]


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda first, second: (b"", second[: len(second) // 2]),
        lambda first, second: (flip_bit(first), bytes(len(second))),
        lambda first, second: (second, first),
    ],
    ids=["truncated", "overwritten", "swapped"],
)
def test_disk_cache_replaces_corrupt_files(tmp_path, import_function, corrupt):
    assert count_cache_hits(import_function()) == 0
    paths = list(tmp_path.rglob("*.nbc"))
    for path, contents in zip(paths, corrupt(*map(Path.read_bytes, paths)), strict=True):
        path.write_bytes(contents)
    assert [count_cache_hits(import_function()) for _ in range(2)] == [0, 2]


def test_disk_cache_keeps_the_signatures_of_concurrent_writers(import_function, monkeypatch):
    """The second writer saves its signature in the middle of the first writer's save."""
    first_writer, second_writer = import_function(), import_function()
    write_atomically = disk_cache.write_atomically

    def write_after_second_writer(*arguments):
        monkeypatch.setattr(disk_cache, "write_atomically", write_atomically)
        second_writer(ARRAYS[1])
        write_atomically(*arguments)

    monkeypatch.setattr(disk_cache, "write_atomically", write_after_second_writer)
    first_writer(ARRAYS[0])
    assert count_cache_hits(import_function()) == 2


def test_disk_cache_ignores_corrupt_files_in_the_numba_format(tmp_path, import_function):
    count_cache_hits(numba.njit(cache=True)(import_function().py_func))
    (index_path,) = tmp_path.rglob("*.nbi")
    for path in index_path.parent.iterdir():
        path.write_bytes(b"corrupt")
    assert [count_cache_hits(import_function()) for _ in range(2)] == [0, 2]


def test_disk_cache_tolerates_a_full_disk(tmp_path, import_function):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1024, limits[1]))
    try:
        hit_count = count_cache_hits(import_function())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert hit_count == 0 and not list(tmp_path.rglob("*.nbc"))
    assert [count_cache_hits(import_function()) for _ in range(2)] == [0, 2]


@pytest.mark.parametrize("user_cache_is_writable", [True, False])
def test_disk_cache_tolerates_a_read_only_install(
    tmp_path, import_function, user_cache_is_writable
):
    # A file at the path of a cache directory stops root too, which permissions would not.
    (tmp_path / "__pycache__").touch()
    if not user_cache_is_writable:
        (tmp_path / "user_cache").touch()
    hit_counts = [count_cache_hits(import_function()) for _ in range(2)]
    assert hit_counts == [0, 2 if user_cache_is_writable else 0]


def test_disk_cache_tolerates_losing_its_directory(tmp_path, import_function):
    function = import_function()
    shutil.rmtree(tmp_path / "__pycache__")
    (tmp_path / "__pycache__").touch()
    assert count_cache_hits(function) == 0


def test_jit_compiles_in_memory_without_the_private_api(tmp_path, import_function, monkeypatch):
    monkeypatch.delattr("numba.core.caching.FunctionCache")
    assert [count_cache_hits(import_function()) for _ in range(2)] == [0, 0]
    assert not list(tmp_path.rglob("*.nb?"))


def test_disk_cache_recompiles_after_an_edit_to_an_inlined_helper(tmp_path):
    package = tmp_path / "geomrecon"
    shutil.copytree(
        Path(disk_cache.__file__).parents[1], package, ignore=lambda *_: ["models", "__pycache__"]
    )
    header = "from geomrecon._kernels.cpu import inline, jit\n"
    (package / "_kernels/outer.py").write_text(
        f"{header}from .helper import value\n@jit\ndef outer():\n    return value()\n"
    )
    for value in ("1", "22"):
        helper = f"{header}@inline\ndef value():\n    return {value}\n"
        (package / "_kernels/helper.py").write_text(helper)
        script = "from geomrecon._kernels.outer import outer; print(outer())"
        assert run_python(script, tmp_path) == value
