"""Threads and worker processes."""

import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

from geomrecon import SurfaceSnapping, project_voxels, rasterize
from geomrecon._kernels import cpu
from geomrecon._kernels.interrupts import create_interrupt_flag
from tests.isolated import run_python
from tests.shapes import as_meshes, bumpy_sphere, random_camera, random_pose

needs_threads = pytest.mark.skipif(cpu._start_team is None, reason="this torch has no OpenMP")


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def work():
    """A job for every core kernel, large enough to be shared among threads."""
    meshes = as_meshes(bumpy_sphere(4, distance=3), bumpy_sphere(3, distance=3))
    camera, voxels, pose = random_camera(2, (200, 240)), torch.rand(2, 24, 24, 24), random_pose(2)

    @torch.no_grad()
    def job(_=None):
        normals = rasterize(meshes, camera).normals
        snapped = SurfaceSnapping()(meshes, normals.flip(3), camera)
        return [normals, *snapped.verts_list(), project_voxels(voxels, pose, camera)]

    return job


@needs_threads
@pytest.mark.parametrize("count", [1, 3])
def test_tasks_run_once_each_on_as_many_threads_as_torch_has(set_threads, count):
    set_threads(count)
    done = []

    def task(number):
        time.sleep(0.02)
        done.append((number, threading.get_native_id()))

    cpu.run_tasks(task, range(12), cpu.thread_count(1.0))
    assert sorted(number for number, _ in done) == list(range(12))
    assert len({thread for _, thread in done}) == count


@pytest.mark.parametrize("failing_task", [0, 1])
def test_run_tasks_raises_the_error_of_any_thread(failing_task):
    def task(number):
        time.sleep(0.02)  # Each thread takes one of the first two tasks.
        return 1 / (number - failing_task)

    for interrupt in (None, create_interrupt_flag()):
        with pytest.raises(ZeroDivisionError):
            cpu.run_tasks(task, range(4), 2, interrupt)


def test_results_do_not_depend_on_the_thread_count(set_threads, work):
    results = []
    for count in (1, 5):
        set_threads(count)
        results.append(work())
    assert_close(*results, atol=0, rtol=0)


def test_several_python_threads_at_once(work):
    expected = work()
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(work, range(12)):
            assert_close(found, expected, atol=0, rtol=0)


def test_forked_loader_workers_after_use_in_the_parent(work):
    expected = work()
    loader = torch.utils.data.DataLoader(
        range(4), collate_fn=work, num_workers=2, multiprocessing_context="fork", timeout=60
    )
    for found in loader:
        assert_close(found, expected)


def test_a_bare_fork_does_not_wait_for_threads_that_are_gone(set_threads):
    set_threads(2)

    def share_work():
        cpu.run_tasks(abs, range(4), cpu.thread_count(1.0))

    share_work()
    child = multiprocessing.get_context("fork").Process(target=share_work, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0


FORKSERVER_SCRIPT = """
import multiprocessing, torch
from pytorch3d.utils import ico_sphere
from geomrecon import Camera, SurfaceSnapping, rasterize

def snap_sphere(indices):
    camera = Camera.from_fov(40, (200, 240)).look_at((0, 0, 4))
    normal_map = rasterize(ico_sphere(4), camera).normals.flip(3)
    layer = SurfaceSnapping(1.0 + indices[0], learnable=False)
    return layer(ico_sphere(3).extend(2), normal_map, camera).verts_packed()

if __name__ == "__main__":
    expected = [snap_sphere([index]) for index in range(2)]
    context = multiprocessing.get_context("forkserver")
    loader = torch.utils.data.DataLoader(
        range(2), collate_fn=snap_sphere, num_workers=2, multiprocessing_context=context
    )
    torch.testing.assert_close(list(loader), expected)
    with context.Pool(1) as pool:
        torch.testing.assert_close(pool.map(snap_sphere, [[0], [1]]), expected)
    print("equal")
"""


def test_kernels_match_the_parent_in_forkserver_workers(tmp_path):
    (tmp_path / "workers.py").write_text(FORKSERVER_SCRIPT)
    script = "import runpy; runpy.run_path('workers.py', run_name='__main__')"
    assert run_python(script, tmp_path, OMP_NUM_THREADS="2") == "equal"


def test_jit_names_numba_disable_jit_and_the_pytorch_backend_runs():
    script = """
from pytorch3d.utils import ico_sphere
from geomrecon import Camera, rasterize
from geomrecon._kernels import cpu

camera = Camera.from_fov(40, (9, 9)).look_at((0, 0, 4))
print(rasterize(ico_sphere(3), camera).depth[0, 4, 4].round())
try:
    cpu.jit(lambda: 1)()
except RuntimeError as error:
    print(error)
"""
    depth, message = run_python(script, NUMBA_DISABLE_JIT="1").splitlines()
    assert depth == "tensor(3.)" and "NUMBA_DISABLE_JIT is set" in message
