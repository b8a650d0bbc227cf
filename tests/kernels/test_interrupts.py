"""Ctrl-C during a kernel call. Each long call here would run for half a minute or more."""

import os
import signal
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial

import pytest
import torch
from numba.core import event
from pytorch3d.utils import ico_sphere
from torch.testing import assert_close

import geomrecon as gr
from geomrecon._kernels import cpu
from geomrecon._kernels.interrupts import create_interrupt_flag, poll_signals
from tests.isolated import run_python
from tests.shapes import as_meshes

TIMEOUT_SECONDS = 8
POSE = gr.Pose(torch.eye(1, 4), torch.tensor([[0.0, 0, 2]]))


@pytest.fixture(autouse=True)
def restore_process_state():
    thread_count = torch.get_num_threads()
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)
    torch.set_num_threads(thread_count)


@contextmanager
def expect_interrupt(delay_seconds=0.3, exception=KeyboardInterrupt):
    """Send SIGINT after `delay_seconds`. The block must then raise `exception` promptly."""
    timer = threading.Timer(delay_seconds, os.kill, (os.getpid(), signal.SIGINT))
    start_time = time.monotonic()
    try:
        with pytest.raises(exception):
            timer.start()
            yield
    finally:
        timer.cancel()
    assert time.monotonic() - start_time < TIMEOUT_SECONDS


def build_snap(is_long, backward=False):
    sphere = ico_sphere(6 if is_long else 1)
    verts, faces = sphere.verts_packed().double().requires_grad_(), sphere.faces_packed()
    normals = sphere.faces_normals_packed().double().repeat(2, 1)
    normals += 0.01 * torch.randn_like(normals)
    alpha, options = 1e12 if is_long else 1.0, {"max_iterations": 1_000_000}

    def snap():
        # A collapsed mesh needs no iteration, so that only the backward solve is long.
        meshes = as_meshes(*[(verts * (not backward), faces)] * 2)
        snapped = gr.snap_meshes(meshes, normals, alpha, **options).verts_packed()
        return torch.autograd.grad(snapped, verts, normals[: len(snapped)]) if backward else snapped

    return snap


def build_projection(is_long, backward=False):
    voxels = torch.rand(1, 8, 8, 8, requires_grad=True)
    side, sample_count = (1024, 65_536) if is_long else (8, 16)
    camera = gr.Camera.from_fov(10, (side, side))
    if not backward:
        options = {"reduce": "alpha", "depth_range": (1.5, 2.5), "num_samples": sample_count}
        return partial(gr.project_voxels, voxels, POSE, camera, **options)
    # The op itself, since the public function would need the long forward pass first.
    rays = torch.zeros(1, 3, 4, dtype=torch.float64)
    rays[0, 2, 2] = 1
    inputs = torch.ones(1, side, side), torch.zeros(0, 0, 0, dtype=torch.int32), voxels.detach()
    sampling = False, True, 0.0, 1 / sample_count, sample_count
    return partial(torch.ops.geomrecon.march_rays_backward, *inputs, rays, True, True, *sampling)


def build_overlapping_faces(face_count):
    verts = torch.tensor([[-0.5, -0.5, 0.1], [0.5, -0.4, 0.5], [0.0, 0.5, 0.3]])
    return as_meshes(*[(verts, torch.arange(3).repeat(face_count, 1))] * 2)


def build_rasterization(is_long):
    camera = gr.Camera.from_fov(90, (512, 512))
    return partial(gr.rasterize, build_overlapping_faces(300_000 if is_long else 1), camera)


def build_voxelization(is_long):
    return partial(gr.voxelize, build_overlapping_faces(1_000_000 if is_long else 1), 96)


def build_nearest_search(is_long):
    """Points on a circle are equally far from points on its axis, so the tree prunes nothing."""
    angles = torch.rand(500_000 if is_long else 50).double() * 2 * torch.pi
    zeros = torch.zeros_like(angles)
    circle = torch.stack([angles.cos(), angles.sin(), zeros], 1)
    return partial(gr.nearest_points, circle[None], torch.stack([zeros, zeros, angles], 1)[None])


BUILDERS = {
    "snap": build_snap,
    "snap backward": partial(build_snap, backward=True),
    "project": build_projection,
    "project backward": partial(build_projection, backward=True),
    "rasterize": build_rasterization,
    "voxelize": build_voxelization,
    "nearest": build_nearest_search,
}


@pytest.mark.parametrize("name", BUILDERS)
def test_kernel_stops_on_sigint_and_works_afterwards(name):
    short_call, long_call = BUILDERS[name](False), BUILDERS[name](True)
    expected = short_call()
    for thread_count in (1, 2):
        torch.set_num_threads(thread_count)
        with expect_interrupt():
            long_call()
        assert_close(short_call(), expected)


def test_nearest_points_stops_on_sigint_with_the_pytorch_backend(monkeypatch):
    monkeypatch.setenv("GEOMRECON_PORTABLE", "1")
    points = torch.rand(2, 1, 100_000, 3)
    gr.nearest_points(*points[:, :, :5])
    with expect_interrupt():
        gr.nearest_points(*points)


@cpu.jit
def poll_until_interrupted(interrupt):
    work = 0
    while work >= 0:
        work = poll_signals(interrupt, work + 1)


@pytest.mark.skipif(cpu._start_team is None, reason="this torch has no OpenMP")
def test_run_tasks_stops_a_worker_while_the_main_thread_is_idle():
    interrupt, worker_started = create_interrupt_flag(), threading.Event()
    main_thread_id = threading.get_ident()

    def run_task(_):
        if threading.get_ident() == main_thread_id:
            worker_started.wait(TIMEOUT_SECONDS)
        else:
            worker_started.set()
            poll_until_interrupted(interrupt)

    with expect_interrupt():
        cpu.run_tasks(run_task, range(2), 2, interrupt)


def test_run_tasks_discards_no_keyboard_interrupt_between_short_calls():
    script = """
import signal, sys
from geomrecon._kernels import cpu

sys.addaudithook(lambda *_: None)  # As filelock's does, it runs handlers before each ctypes call.
signal.signal(signal.SIGALRM, signal.default_int_handler)
interrupt_count = 0
for step in range(1000):
    try:
        # An interval timer, unlike a thread, can signal at a point where the GIL is held.
        signal.setitimer(signal.ITIMER_REAL, (step % 100 + 1) * 1e-5)
        for _ in range(10_000):
            cpu.run_tasks(abs, range(2), 2)
    except KeyboardInterrupt:
        interrupt_count += 1
print(interrupt_count)
"""
    assert run_python(script) == "1000"


def test_poll_signals_continues_until_a_custom_handler_raises():
    interrupt, signal_count = create_interrupt_flag(), 0

    def exit_on_second_signal(*_):
        nonlocal signal_count
        signal_count += 1
        if signal_count == 2:
            raise SystemExit
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()

    poll_until_interrupted(create_interrupt_flag() + 1)
    signal.signal(signal.SIGINT, exit_on_second_signal)
    with expect_interrupt(exception=SystemExit):
        cpu.run_tasks(poll_until_interrupted, [interrupt], 1, interrupt)


def test_jit_delivers_a_sigint_that_arrives_inside_llvm():
    class SignalSender(event.Listener):
        def on_start(self, _):
            # Like a ctypes callback, this discards the handler's exception.
            with suppress(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)

        def on_end(self, _):
            pass

    double = cpu.jit(lambda value: 2 * value)
    double.targetctx.refresh()
    with (
        pytest.raises(KeyboardInterrupt),
        event.install_listener("numba:llvm_lock", SignalSender()),
    ):
        double(4)
    assert double(4) == 8
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
