"""Batches of very unequal point sets, which are split into buckets."""

import pytest
import torch
from pytorch3d.structures import Meshes, Pointclouds
from pytorch3d.utils import ico_sphere
from torch.nn.utils.rnn import pad_sequence
from torch.testing import assert_close

from geomrecon import losses, metrics, nearest_points

FIRST_SIZES = [30, 9000, 0, 31, 5, 700, 1, 30]
SECOND_SIZES = [20, 40, 8, 20, 0, 3, 600, 17]


def build_sets(sizes):
    return [torch.randn(size, 3, dtype=torch.float64, requires_grad=True) for size in sizes]


@pytest.mark.parametrize("layout", ["list", "padded", "single", "pointclouds"])
def test_chamfer_loss_matches_brute_force_across_buckets(body, layout):
    first, second = build_sets(FIRST_SIZES), build_sets(SECOND_SIZES)
    arguments, lengths = (first, second), None
    if layout == "padded":
        arguments = first, pad_sequence(second, True, torch.nan)
        lengths = torch.tensor(SECOND_SIZES)
    elif layout == "single":
        arguments, second = (first, second[:1]), second[:1] * len(first)
    elif layout == "pointclouds":
        arguments = Pointclouds(first), Pointclouds(second)
    tables = [(a[:, None] - b).square().sum(2) for a, b in zip(first, second, strict=True)]
    terms = [table.amin(0).mean() + table.amin(1).mean() for table in tables if table.numel()]
    expected = torch.stack(terms).mean()
    actual = losses.chamfer_loss(*arguments, target_lengths=lengths)
    assert_close(actual, expected)
    gradients = [
        torch.autograd.grad(loss, first + second, materialize_grads=True)
        for loss in (actual, expected)
    ]
    assert_close(*gradients)


def test_point_set_functions_match_their_padded_results_across_buckets(body):
    lists = [build_sets(sizes) for sizes in (FIRST_SIZES, SECOND_SIZES) * 2]
    lists[0][3].detach()[7] = torch.nan
    padded = [pad_sequence(sets, True) for sets in lists]
    first_lengths, second_lengths = torch.tensor([FIRST_SIZES, SECOND_SIZES])
    lengths = {"pred_lengths": first_lengths, "target_lengths": second_lengths}
    actual = (
        nearest_points(*lists[:2]),
        losses.normal_loss(*lists[:2], *padded[2:], reduction="none"),
        metrics.compare_points(*lists),
        metrics.compare_points(*lists[:2]),
    )
    expected = (
        nearest_points(*padded[:2], first_lengths=first_lengths, second_lengths=second_lengths),
        losses.normal_loss(*padded, **lengths, reduction="none"),
        metrics.compare_points(*padded, **lengths),
        metrics.compare_points(*padded[:2], **lengths),
    )
    assert_close(actual, expected, equal_nan=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda *sets: losses.chamfer_loss(*sets, *sets).backward(),
        lambda *sets: losses.normal_loss(*sets, *sets).backward(),
        lambda *sets: metrics.compare_points(*map(Pointclouds, sets)),
    ],
    ids=["chamfer_loss", "normal_loss", "compare_points"],
)
def test_point_set_functions_allocate_in_proportion_to_the_point_count(body, function):
    first, second = build_sets([20_000] + [10] * 400), build_sets([10] * 401)
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True, acc_events=True) as run:
        function(first, second)
    allocated_bytes = sum(max(event.self_cpu_memory_usage, 0) for event in run.events())
    assert allocated_bytes < 401 * 20_000 * 8 / 2  # half of one padded coordinate


def test_mesh_losses_ignore_unreferenced_vertices(body):
    spheres = ico_sphere(1), ico_sphere(2).scale_verts(1.5)
    outliers = torch.tensor([[1e6, 0, 0], [0, -1e6, 0]])
    extended = [
        Meshes([torch.cat([outliers, mesh.verts_packed()])], [mesh.faces_packed() + 2])
        for mesh in spheres
    ]
    actual, expected = (
        losses.mesh_losses(*meshes, num_samples=200, generator=torch.Generator().manual_seed(0))
        for meshes in (extended, spheres)
    )
    assert_close(actual, expected)
