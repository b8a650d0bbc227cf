import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch3d.structures import Meshes

from geomrecon.metrics import compare_meshes, compare_points
from tests.shapes import as_meshes, bumpy_sphere, grid_faces, random_motion
from tests.stray_geometry import STRAY_KINDS, add_stray_geometry


def square(side=1.0, height=0.0):
    verts = torch.tensor(
        [[0, 0, height], [side, 0, height], [0, side, height], [side, side, height]]
    )
    return verts.double(), grid_faces(2, 2)


def test_matches_the_evaluation_code_of_mesh_r_cnn(body, shared_data):
    points = {k: torch.tensor(v) for k, v in np.load(shared_data / "metrics/points.npz").items()}
    expected = json.loads((shared_data / "metrics/expected.json").read_text())["points"]
    scores = compare_points(**points)
    names = ("Chamfer-L2", "NormalConsistency", "AbsNormalConsistency")
    found = dict(zip(names, scores[:3], strict=True))
    for name, table in zip(("Precision", "Recall", "F1"), scores[3:], strict=True):
        found |= {f"{name}@{t:f}": 100 * table[:, i] for i, t in enumerate((0.1, 0.3, 0.5))}
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert found[name].tolist() == pytest.approx(values, rel=1e-6), name


def test_by_hand(body):
    pred, target = torch.tensor([[[0.0, 0, 0], [0, 0, 2]]]), torch.tensor([[[0.0, 0, 0.5]]])
    normals = torch.tensor([[[0.0, 0, -3], [1, 0, 0]]]), torch.tensor([[[0.0, 0, 2]]])
    scores = compare_points(pred, target, *normals, thresholds=(0.5, 1, 2))
    assert [score.item() for score in scores[:3]] == [1.25 + 0.25, -0.75, 0.75]
    assert scores.precision.tolist() == [[0, 0.5, 1]] and scores.recall.tolist() == [[0, 1, 1]]
    assert scores.f1[0].tolist() == pytest.approx([0, 2 / 3, 1])
    assert compare_points(pred, target).normal_consistency is None


@given(st.integers(1, 80), st.integers(1, 80), st.floats(0.01, 100))
def test_symmetry_range_and_invariance(first_size, second_size, size):
    inputs = [torch.rand(2, n, 3).double() - 0.5 for n in (first_size, second_size) * 2]
    scores = compare_points(*inputs)
    swapped = compare_points(*(inputs[i] for i in (1, 0, 3, 2)))
    swapped = swapped._replace(precision=swapped.recall, recall=swapped.precision)
    torch.testing.assert_close(swapped, scores)
    assert (scores.chamfer >= 0).all() and (scores.abs_normal_consistency <= 1).all()
    assert (scores.normal_consistency.abs() <= scores.abs_normal_consistency).all()
    for shares in scores[3:]:
        assert (shares >= 0).all() and (shares <= 1).all() and (shares.diff() >= 0).all()

    motion, order = random_motion(1)[0], torch.randperm(first_size)
    moved = [size * (values @ motion[:3, :3].T + motion[:3, 3]) for values in inputs[:2]]
    turned = [size * values @ motion[:3, :3].T for values in inputs[2:]]
    thresholds = [size * t for t in (0.1, 0.3, 0.5)]
    again = compare_points(moved[0][:, order], moved[1], turned[0][:, order], turned[1], thresholds)
    torch.testing.assert_close(again._replace(chamfer=again.chamfer / size**2), scores)

    same = compare_points(inputs[0], inputs[0], inputs[2], inputs[2])
    assert not same.chamfer.any() and all((score > 1 - 1e-12).all() for score in same[1:])


def test_ragged_items_score_as_they_do_alone():
    pred, target = [torch.rand(n, 3) for n in (5, 60)], [torch.rand(n, 3) for n in (40, 9)]
    together = compare_points(pred, target, pred, target)
    for item in range(2):
        alone = compare_points(*[pred[item][None], target[item][None]] * 2)
        torch.testing.assert_close([score[item : item + 1] for score in together], list(alone))


def test_a_square_against_itself_shows_the_spacing_of_independent_samples():
    # In a Poisson process of density n = 100, P(d < t) = 1 − exp(−πnt²) and E[d²] = 1 / πn.
    scores = compare_meshes(as_meshes(square()), as_meshes(square()))
    assert scores.chamfer.item() == pytest.approx(2 / (100 * np.pi), rel=0.05)
    assert scores.f1[0].tolist() == pytest.approx([1 - np.exp(-np.pi), 1, 1], abs=0.01)


def test_the_target_sets_the_scale():
    pred, target = as_meshes(square(4, 0.16)), as_meshes(square(4))
    scores = compare_meshes(pred, target)
    assert scores.chamfer.item() == pytest.approx(2 * 0.4**2 + 0.0064, rel=0.005)
    assert scores.f1[0].tolist() == pytest.approx([0, 0, 1], abs=1e-3)
    assert compare_meshes(pred, target, rescale_to=None).f1[0].tolist() == [0, 1, 1]
    larger = compare_meshes(as_meshes(square(8)), target, thresholds=[1])
    assert larger.precision.item() == pytest.approx((11**2 - 1 + np.pi / 4) / 20**2, abs=0.015)


@given(st.floats(-6, 6))
def test_meshes_may_be_scaled_and_shifted_together(exponent):
    parts = bumpy_sphere(1), bumpy_sphere(2)
    moved = [as_meshes(((verts + 3) * 10**exponent, faces)) for verts, faces in parts]
    expected = compare_meshes(*map(as_meshes, parts), num_samples=300)
    torch.testing.assert_close(compare_meshes(*moved, num_samples=300), expected)


def test_scores_repeat_whatever_the_batch_and_leave_the_global_generator_alone(body):
    pred, target = ([bumpy_sphere(i, dtype=torch.float32) for i in (0, 2, 1)] for _ in range(2))
    options = {"num_samples": 1025}
    state = torch.get_rng_state()
    together = compare_meshes(as_meshes(*pred), as_meshes(*target), **options)
    assert torch.equal(state, torch.get_rng_state())
    for item in range(3):
        one, other = as_meshes(pred[item]), as_meshes(target[item])
        for scores, row in (
            (compare_meshes(one, other, **options), 0),
            (compare_meshes(one, as_meshes(*target), **options), item),
            (compare_meshes(as_meshes(*pred), other, **options), item),
        ):
            assert all(torch.equal(a[row], b[item]) for a, b in zip(scores, together, strict=True))
    other = compare_meshes(one, other, generator=torch.Generator().manual_seed(5), **options)
    assert other.chamfer != together.chamfer[2]


def test_empty_meshes_fail_and_broken_ones_are_nan(body):
    verts, faces = full = bumpy_sphere(1)
    empty, collapsed, broken = (verts[:0], faces[:0]), (0 * verts, faces), (verts / 0, faces)
    pairs = [(empty, full), (full, empty), (empty, empty), (collapsed, full), (full, collapsed)]
    pairs += [(broken, full), (full, broken), (full, full)]
    scores = compare_meshes(
        *(as_meshes(*side) for side in zip(*pairs, strict=True)), num_samples=99
    )
    assert scores.chamfer[:5].isposinf().all() and not any(score[:5].any() for score in scores[1:])
    assert all(score[5:7].isnan().all() and score[7].isfinite().all() for score in scores)
    assert compare_meshes(Meshes([], []), as_meshes(full), num_samples=9).f1.shape == (0, 3)


def test_bad_arguments_are_named():
    meshes = as_meshes(square())
    with pytest.raises(TypeError, match="target must be a Meshes"):
        compare_meshes(meshes, torch.zeros(1, 4, 3))
    with pytest.raises(TypeError, match="thresholds must be a sequence"):
        compare_meshes(meshes, meshes, thresholds=0.3)
    with pytest.raises(ValueError, match="num_samples must be between"):
        compare_meshes(meshes, meshes, num_samples=0)
    with pytest.raises(ValueError, match="rescale_to must be a positive"):
        compare_meshes(meshes, meshes, rescale_to=0)


def test_a_float64_target_is_not_rounded_onto_a_float32_prediction():
    pred = torch.full((1, 1, 3), 4e6)
    scores = compare_points(pred, pred.double() + 0.1)
    torch.testing.assert_close(scores.chamfer, torch.tensor([0.06]))
    assert scores.f1.tolist() == [[0, 1, 1]]


@pytest.mark.parametrize("kind", STRAY_KINDS)
def test_compare_meshes_ignores_stray_geometry(kind):
    pred, target = square(4, 0.16), square(4)
    scores = compare_meshes(
        as_meshes(add_stray_geometry(pred, kind), pred),
        as_meshes(target, add_stray_geometry(target, kind)),
    )
    # The gap is 0.4 once the target's side is 10.
    assert scores.chamfer.tolist() == pytest.approx([2 * 0.4**2 + 0.0064] * 2, rel=0.005)
    assert scores.f1.flatten().tolist() == pytest.approx([0, 0, 1] * 2, abs=1e-3)


def test_compare_meshes_ignores_padding():
    verts, faces = square(4)
    padded_verts = torch.cat([verts + 50, torch.zeros(3, 3)])[None]
    padded_faces = torch.cat([faces, torch.full((2, 3), -1)])[None]
    pred = as_meshes((square(4, 0.16)[0] + 50, faces))
    assert compare_meshes(pred, Meshes(padded_verts, padded_faces)).f1[0, :2].tolist() == [0, 0]


@pytest.mark.parametrize("rescale_to", [10.0, None])
def test_compare_meshes_keeps_precision_far_from_origin(rescale_to):
    verts, faces = square(10)
    # At 2²², float32 has steps of 0.5, which hold the corners exactly but not the samples.
    mesh = as_meshes(((verts + 2**22).float(), faces))
    scores = compare_meshes(mesh, mesh, rescale_to=rescale_to)
    assert scores.chamfer.dtype == torch.float32
    assert scores.chamfer.item() == pytest.approx(2 / (100 * np.pi), rel=0.05)
