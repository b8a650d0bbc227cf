import json
from collections import Counter, defaultdict
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from geomrecon import Pose, metrics
from geomrecon.metrics import Objects, average_precision, factored3d_ap, match_detections, pix3d_ap
from tests.detections import random_dataset, random_image
from tests.shapes import as_meshes, bumpy_sphere
from tests.stray_geometry import add_stray_geometry


def plain_ap(ranked, num_targets):
    """Each hit earns the best precision at its score or any lower one."""

    def precision(level):
        hits = [hit for score, hit in ranked if score >= level]
        return sum(hits) / len(hits)

    best = [max(precision(s) for s, _ in ranked if s <= score) for score, hit in ranked if hit]
    return sum(best) / max(num_targets, 1)


def plain_match(found, true, quality):
    """(detection, score, hit), by a walk down the scores."""
    taken = set()
    for i in sorted(range(len(found)), key=lambda i: -found.scores[i]):
        row = [quality(found, i, true, j) for j in range(len(true))]
        best = row.index(max(row)) if any(row) else None
        yield i, found.scores[i].item(), best is not None and best not in taken
        taken.add(best)


def score_pair(metric, field, found, i, true, j, **options):
    return metric(field(found)[i : i + 1], field(true)[j : j + 1], **options)


def test_ap_matches_the_evaluation_code_of_mesh_r_cnn(shared_data):
    cases = json.loads((shared_data / "metrics/expected.json").read_text())["average_precision"]
    assert len(cases) == 3
    for case in cases:
        ranked = torch.tensor(case["scores"]), torch.tensor(case["is_true_positive"])
        assert average_precision(*ranked, case["num_targets"]) == pytest.approx(
            case["ap"], rel=1e-6
        )


@given(st.lists(st.tuples(st.integers(0, 8), st.booleans()), max_size=15), st.integers(0, 3))
def test_ap_depends_only_on_the_ranking(ranked, missed):
    scores, hits = torch.tensor(ranked).double().view(-1, 2).T
    count, order = int(hits.sum()) + missed, torch.randperm(len(ranked))
    found = average_precision(scores, hits, count)
    assert 0 <= found <= 1 and found == pytest.approx(plain_ap(ranked, count))
    assert average_precision(scores[order].exp(), hits[order].bool(), count) == found


def test_ap_refuses_what_cannot_be_ranked_or_counted():
    with pytest.raises(ValueError, match="scores must not be NaN"):
        average_precision(torch.tensor([torch.nan]), torch.ones(1), 1)
    with pytest.raises(ValueError, match="num_targets must be between 2 and"):
        average_precision(torch.rand(2), torch.ones(2), 1)
    with pytest.raises(ValueError, match="is_true_positive must hold booleans"):
        average_precision(torch.rand(2), torch.tensor([1, -1]), 2)


def test_a_duplicate_gets_no_second_choice():
    overlap = torch.tensor([[0.9, 0.0], [0.8, 0.7], [0.6, 0.7]])[..., None]
    assert match_detections(torch.tensor([3, 2, 1]), overlap)[:, 0].tolist() == [True, False, True]


def test_the_twelve_criteria_match_a_plain_loop():
    tests = {
        "b": lambda *p: score_pair(metrics.box_iou, lambda o: o.boxes, *p) >= 0.5,
        "v": lambda *p: (
            score_pair(metrics.voxel_iou, lambda o: o.voxels, *p, threshold=0.25) >= 0.25
        ),
        "r": lambda *p: score_pair(metrics.rotation_error, lambda o: o.pose.rotation, *p) <= 30,
        "t": lambda *p: (
            score_pair(metrics.translation_error, lambda o: o.pose.translation, *p) <= 1
        ),
        "s": lambda *p: score_pair(metrics.scale_error, lambda o: o.pose.scale, *p) <= 0.5,
    }
    criteria = {"all": "bvrts", "-shape": "brts", "-rot": "bvts", "-trans": "bvrs"}
    criteria |= {"-box2d": "vrts", "-scale": "bvrt", "box2d": "b", "box2d+rot": "br"}
    criteria |= {"box2d+trans": "bt", "box2d+shape": "bv", "box2d+scale": "bs"}
    criteria |= {"box2d+rot+shape": "brv"}
    pred, target = random_dataset()
    expected = {}
    for name, letters in criteria.items():

        def passes(*pair, letters=letters):
            fit = 1 + score_pair(metrics.box_iou, lambda o: o.boxes, *pair)
            return fit * all(tests[letter](*pair) for letter in letters)

        matches = [
            m for image in zip(pred, target, strict=True) for m in plain_match(*image, passes)
        ]
        expected[name] = plain_ap([match[1:] for match in matches], sum(map(len, target)))
    assert len(set(expected.values())) >= 10
    assert {k: v.item() for k, v in factored3d_ap(pred, target).items()} == pytest.approx(expected)


@pytest.mark.parametrize("ignore_below", [0.3, None])
def test_pix3d_matches_a_plain_loop(ignore_below):
    measures = {
        "box": lambda *p: score_pair(metrics.box_iou, lambda o: o.boxes, *p),
        "mask": lambda *p: score_pair(metrics.silhouette_iou, lambda o: o.masks, *p),
        "mesh": lambda *p: score_pair(metrics.compare_meshes, lambda o: o.meshes, *p).f1[0, 1],
    }
    pred, target = random_dataset()
    counts = Counter(label for true in target for label in true.labels.tolist())
    expected = {}

    def counted(found, i, true):
        overlaps = (measures["box"](found, i, true, j) for j in range(len(true)))
        return ignore_below is None or any(overlap > ignore_below for overlap in overlaps)

    for name, measure in measures.items():

        def quality(found, i, true, j, measure=measure):
            eligible = found.labels[i] == true.labels[j] and counted(found, i, true)
            value = measure(found, i, true, j).item() if eligible else 0
            return value * (value > 0.5)

        ranked = defaultdict(list)
        for found, true in zip(pred, target, strict=True):
            for i, *result in plain_match(found, true, quality):
                if counted(found, i, true):
                    ranked[found.labels[i].item()].append(result)
        each = {f"{name}/{label}": plain_ap(ranked[label], n) for label, n in counts.items()}
        expected |= {**each, name: sum(each.values()) / len(each)}
        assert 0.1 < expected[name] < 0.99
    found = pix3d_ap(pred, target, ignore_below=ignore_below)
    assert {name: value.item() for name, value in found.items()} == pytest.approx(expected)


def test_empty_shapes_fail_their_criteria_alone():
    _, true = random_image(1, 0)
    true = replace(true, voxels=torch.ones_like(true.voxels))
    found = replace(true, scores=torch.ones(1))
    assert all(
        ap == 1
        for protocol in (pix3d_ap, factored3d_ap)
        for ap in protocol([found], [true]).values()
    )
    nothing = as_meshes((torch.zeros(0, 3), torch.zeros(0, 3).long()))
    hollow = replace(found, voxels=0 * true.voxels, meshes=nothing)
    assert [pix3d_ap([hollow], [true])[name] for name in ("box", "mask", "mesh")] == [1, 1, 0]
    assert [factored3d_ap([hollow], [true])[name] for name in ("all", "-shape")] == [0, 1]
    assert pix3d_ap([], []) == {"box": 0, "mask": 0, "mesh": 0}


def test_missing_and_mismatched_fields_are_named():
    found, true = random_image(2, 3)
    with pytest.raises(ValueError, match="pred needs its meshes"):
        pix3d_ap([replace(found, meshes=None)], [true])
    with pytest.raises(ValueError, match=r"pred's masks must have shape \(N, 6, 6\)"):
        pix3d_ap([replace(found, masks=torch.zeros(3, 4, 9))], [true])
    with pytest.raises(ValueError, match="pose must have one item a box"):
        Objects(boxes=found.boxes, pose=true.pose)
    with pytest.raises(TypeError, match="pred must be a list"):
        factored3d_ap(found, true)
    with pytest.raises(ValueError, match="pred has 1 images but target has 2"):
        factored3d_ap([found], [true, true])


def test_the_truth_scores_one_among_alike_neighbours():
    pose = Pose(torch.eye(1, 4), torch.tensor([[0.0, 0, 3], [0.6, 0, 3]]))
    boxes = torch.tensor([[0.0, 0, 10, 10], [3, 0, 13, 10]])
    twins = Objects(boxes=boxes, scores=torch.ones(2), voxels=torch.ones(2, 2, 2, 2), pose=pose)
    assert all(ap == 1 for ap in factored3d_ap([twins], [twins]).values())


def test_factored3d_ap_claims_first_passing_target_on_request():
    pose = Pose(torch.eye(1, 4), torch.tensor([[0.0, 0, 3], [0.6, 0, 3]]))
    boxes = torch.tensor([[0.0, 0, 10, 10], [20, 0, 30, 10]])
    twins = Objects(
        boxes=boxes, scores=torch.tensor([0.9, 0.8]), voxels=torch.ones(2, 2, 2, 2), pose=pose
    )
    # Without the box test both targets pass for both detections, which both claim target 0.
    accumulator = metrics.Factored3DAP(matching="first")
    for ap in (factored3d_ap([twins], [twins], matching="first"), accumulator([twins], [twins])):
        assert (ap["all"], ap["-box2d"]) == (1, 0.5)
    with pytest.raises(ValueError, match="matching must be one of 'best', 'first'"):
        factored3d_ap([], [], matching="last")


@pytest.mark.parametrize(("radius", "expected"), [(1.0, 1), (1.2, 0)])
def test_pix3d_ap_ignores_unreferenced_target_vertex(radius, expected):
    verts, faces = bumpy_sphere(1)
    fields = {"boxes": torch.tensor([[0, 0, 4, 4]]), "labels": torch.tensor([0])}
    pred = Objects(**fields, scores=torch.ones(1), meshes=as_meshes((verts * radius, faces)))
    target = Objects(**fields, meshes=as_meshes(add_stray_geometry((verts, faces), "unreferenced")))
    assert pix3d_ap([pred], [target], criteria=["mesh"])["mesh"] == expected
