from functools import partial

import kornia
import numpy as np
import roma
import torch
import torchvision
from pytorch3d import loss as p3d_loss
from pytorch3d.ops import sample_points_from_meshes
from torch.nn import functional

import geomrecon as gr
from geomrecon import losses, metrics
from tests.benchmarks import bench_projection
from tests.benchmarks.survey.cases import (
    Race,
    case,
    close,
    fresh,
    race_gradients,
    real_batch,
    real_mesh,
    view,
)
from tests.benchmarks.survey.ops import by_pykdtree, searches, two_clouds
from tests.shapes import random_pose


def tree_chamfer(search, pred, target):
    total = 0
    for first, second in zip(pred, target, strict=True):
        for own, other in ((first, second), (second, first)):
            index = torch.from_numpy(search(own.detach().numpy(), other.detach().numpy()))
            total = total + (own - other.index_select(0, index)).square().sum() / len(own)
    return total / len(pred)


def chamfer_race(pred, target):
    others = {name: partial(tree_chamfer, each) for name, each in searches(pred.shape[1]).items()}
    return race_gradients(losses.chamfer_loss, others, pred, target)


@case("chamfer_loss", "10,000 points, with backward")
def _(size):
    return chamfer_race(*(cloud.points for cloud in two_clouds(size)))


def both_directions(first, second):
    """For two `SurfaceSamples` of one item: squared distances and cosines, by pykdtree."""
    for own, other in ((first, second), (second, first)):
        index = by_pykdtree(own[0].detach().numpy(), other[0].detach().numpy())
        index = torch.from_numpy(index)
        yield (own[0] - other[0][index]).square().sum(1), (own[1] * other[1][index]).sum(1)


def tree_scores(first, second):
    (forth, cos_forth), (back, cos_back) = both_directions(first, second)
    limits = torch.tensor([0.1, 0.3, 0.5]).square()
    precision, recall = ((each[:, None] < limits).float().mean(0) for each in (forth, back))
    signed, unsigned = ((f(cos_forth).mean() + f(cos_back).mean()) / 2 for f in (torch.clone, abs))
    f1 = 2 * precision * recall / (precision + recall + 1e-8)
    return forth.mean() + back.mean(), signed, unsigned, precision, recall, f1


@case("normal_loss", "10,000 points, with backward")
def _(size):
    pred, target = two_clouds(size)

    def theirs(normals):
        sides = (pred.points[0], functional.normalize(normals[0])), [p[0] for p in target[:2]]
        return sum(1 - cosines.abs().mean() for _, cosines in both_directions(*sides))

    def ours(normals):
        return losses.normal_loss(pred.points, target.points, normals, target.normals)

    return race_gradients(ours, {"pykdtree": theirs}, pred.normals + 0.01)


@case("compare_points", "10,000 points with normals")
def _(size):
    pred, target = two_clouds(size)
    return Race(
        partial(metrics.compare_points, pred.points, target.points, pred.normals, target.normals),
        {"pykdtree": partial(tree_scores, *([p[0] for p in each[:2]] for each in (pred, target)))},
    )


def mesh_pairs(size):
    parts = real_batch(size)
    return [(1.05 * verts, faces) for verts, faces in parts], parts


@case("compare_meshes", "8 pairs", ["MeshScores"])
def _(size):
    (pred, target), count = mesh_pairs(size), size(1000, 10_000, 10_000)

    def theirs():
        sides = [
            zip(*sample_points_from_meshes(fresh(parts).scale_verts_(10), count, True), strict=True)
            for parts in (pred, target)
        ]
        return sum(tree_scores(*pair)[5][1] for pair in zip(*sides, strict=True)) / len(pred)

    def ours():
        scores = metrics.MeshScores(num_samples=count)
        scores.update(fresh(pred), fresh(target))
        return scores.compute()["f1@0.3"]

    return Race(ours, {"PyTorch3D and pykdtree": theirs}, partial(close, share=0.1))


def on_meshes(loss, parts):
    """As a function of the packed vertices."""
    counts = [len(verts) for verts, _ in parts]
    faces = [faces for _, faces in parts]
    return lambda verts: loss(fresh(list(zip(verts.split(counts), faces, strict=True))))


@case("edge_loss", "8 meshes, with backward")
def _(size):
    parts = real_batch(size)
    others = {"PyTorch3D": on_meshes(p3d_loss.mesh_edge_loss, parts)}
    return race_gradients(on_meshes(losses.edge_loss, parts), others, fresh(parts).verts_packed())


@case("mesh_losses", "8 pairs, 5,000 samples, with backward")
def _(size):
    (pred, target), count = mesh_pairs(size), size(1000, 5000, 5000)

    def theirs(meshes):
        sides = (sample_points_from_meshes(each, count, True) for each in (meshes, fresh(target)))
        pairs = zip(*(zip(*side, strict=True) for side in sides), strict=True)
        terms = [
            squared.mean() + 1 - cosines.abs().mean()
            for pair in pairs
            for squared, cosines in both_directions(*pair)
        ]
        return sum(terms) / len(pred) + p3d_loss.mesh_edge_loss(meshes)

    def ours(meshes):
        return sum(losses.mesh_losses(meshes, fresh(target), num_samples=count))

    others = {"PyTorch3D and pykdtree": on_meshes(theirs, pred)}
    race = race_gradients(on_meshes(ours, pred), others, fresh(pred).verts_packed())
    return race._replace(check=lambda *both: close(*(side[0] for side in both), share=0.2))


def grids(size):
    shape = size(1, 16), *[size(8, 32, 32)] * 3
    return 0.01 + 0.98 * torch.rand(shape), torch.rand(shape).round()


def plain_soft_iou(pred, target):
    both = (pred * target).sum((1, 2, 3))
    return (1 - both / ((pred + target).sum((1, 2, 3)) - both)).mean()


for loss, plain in (
    (losses.bce_loss, functional.binary_cross_entropy),
    (losses.mse_loss, functional.mse_loss),
    (losses.soft_iou_loss, plain_soft_iou),
):
    case(loss.__name__, "16 × 32³, with backward")(
        lambda size, loss=loss, plain=plain: race_gradients(loss, {"PyTorch": plain}, *grids(size))
    )


@case("projection_loss", "16 × 32³ to 64², with backward")
def _(size):
    (voxels, *parts, K), masks = bench_projection.scene(size(1, 16), 32, size(16, 64, 64))
    scene = gr.Pose(*parts), gr.Camera(K, masks.shape[1:]), masks > 0
    return race_gradients(losses.projection_loss, {}, voxels, *scene)


def turns_by_roma(pred, target):
    return roma.unitquat_geodesic_distance(*map(functional.normalize, (pred, target)))


def vector_case(function, width, others, backward):
    @case(function.__name__, "64 poses" + ", with backward" * backward)
    def _(size):
        pair = 0.5 + torch.rand(2, size(1, 64), width)
        if backward:
            return race_gradients(function, others, *pair)
        return Race(partial(function, *pair), {n: partial(f, *pair) for n, f in others.items()})


for function, width, name, plain in (
    (losses.geodesic_loss, 4, "RoMa", lambda a, b: turns_by_roma(a, b).mean()),
    (losses.log_scale_loss, 3, "PyTorch", lambda a, b: (a / b).log().square().sum(1).mean()),
    (losses.translation_loss, 3, "PyTorch", lambda a, b: (a - b).square().sum(1).mean()),
    (metrics.rotation_error, 4, "RoMa", lambda a, b: turns_by_roma(a, b).rad2deg()),
    (metrics.scale_error, 3, "PyTorch", lambda a, b: (a / b).log2().abs().mean(1)),
    (metrics.translation_error, 3, "PyTorch", lambda a, b: (a - b).norm(dim=1)),
):
    vector_case(function, width, {name: plain}, function.__name__.endswith("loss"))


@case("rotation_bin_loss", "64 poses, with backward")
def _(size):
    logits, others = torch.randn(size(1, 64), 24), {"PyTorch": functional.cross_entropy}
    return race_gradients(losses.rotation_bin_loss, others, logits, logits.argmin(1))


def plain_iou(pred, target):
    first, second = (pred >= 0.5).flatten(1), (target >= 0.5).flatten(1)
    return (first & second).sum(1) / (first | second).sum(1)


@case("voxel_iou", "16 × 32³")
def _(size):
    pair = grids(size)
    return Race(partial(metrics.voxel_iou, *pair), {"PyTorch": partial(plain_iou, *pair)})


@case("silhouette_iou", "16 × 256²")
def _(size):
    pair = torch.rand(2, size(1, 16), *[size(16, 256, 256)] * 2)
    return Race(partial(metrics.silhouette_iou, *pair), {"PyTorch": partial(plain_iou, *pair)})


@case("box_iou", "64 pairs")
def _(size):
    pair = torch.rand(2, size(1, 64), 4) + torch.tensor([0, 0, 1, 1])
    others = {
        "torchvision": lambda: torchvision.ops.box_iou(*pair).diagonal(),
        "Kornia": lambda: kornia.metrics.mean_iou_bbox(*pair).diagonal(),
    }
    return Race(partial(metrics.box_iou, *pair), others)


def normal_maps(size):
    return torch.randn(2, size(1, 1), 3, *size((8, 8), (480, 640), (480, 640)))


def plain_angles(pred, target):
    pred, target = pred.unbind(1), target.unbind(1)
    dot, first, second = (
        sum(a * b for a, b in zip(*pair, strict=True))
        for pair in ((pred, target), (pred, pred), (target, target))
    )
    return (dot * (first * second).rsqrt()).clamp(-1, 1).acos().rad2deg()


@case("normal_angles", "480×640")
def _(size):
    pair = normal_maps(size)
    return Race(partial(metrics.normal_angles, *pair), {"PyTorch": partial(plain_angles, *pair)})


@case("normal_map_error", "480×640")
def _(size):
    pred, target = normal_maps(size)

    def theirs():
        known = target.any(1)
        return plain_angles(pred, target).where(known, 0).sum((1, 2)) / known.sum((1, 2))

    return Race(partial(metrics.normal_map_error, pred, target), {"PyTorch": theirs})


@case("visible_normal_consistency", "a mesh at 256²")
def _(size):
    verts, faces = real_mesh(size)
    pair = fresh([(1.05 * verts, faces)]), fresh([(verts, faces)])
    return Race(partial(metrics.visible_normal_consistency, *pair, view(size.side(16, 256))))


@case("average_precision", "10,000 detections")
def _(size):
    count = size(10, 10_000)
    scores, hits = torch.randperm(count) / count, torch.rand(count) > 0.5

    def theirs():
        ranked = hits.numpy()[np.argsort(-scores.numpy())]
        precision = ranked.cumsum() / np.arange(1, count + 1)
        return np.maximum.accumulate(precision[::-1])[::-1][ranked].sum() / count

    return Race(partial(metrics.average_precision, scores, hits, count), {"NumPy": theirs})


@case("match_detections", "100 detections")
def _(size):
    count = size(2, 100)
    return Race(partial(metrics.match_detections, torch.rand(count), torch.rand(count, 10, 3)))


@case("summarize", "10,000 scores")
def _(size):
    scores = torch.rand(size(10, 10_000))
    values = scores.numpy()
    theirs = {"NumPy": lambda: (values.mean(), np.median(values), (values <= 0.5).mean())}
    return Race(partial(metrics.summarize, scores, [0.5]), theirs)


ACCUMULATORS = ["VoxelIoU", "SilhouetteIoU", "RotationError", "TranslationError", "ScaleError"]


@case("ScoreSummary, and its five kinds", "100 updates", ACCUMULATORS)
def _(size):
    shapes = [(8, 8, 8, 8), (8, 16, 16), (8, 4), (8, 3), (8, 3)]
    inputs = [(torch.rand(8),), *(tuple(torch.rand(2, *shape)) for shape in shapes)]

    def run():
        for name, batch in zip(["ScoreSummary", *ACCUMULATORS], inputs, strict=True):
            accumulator = getattr(metrics, name)()
            for _ in range(size(1, 100)):
                accumulator.update(*batch)
            accumulator.compute()

    return Race(run)


def detections(size):
    found = metrics.Objects(
        boxes=torch.rand(4, 4) + torch.tensor([0, 0, 9, 9]),
        scores=torch.rand(4),
        labels=torch.arange(4),
        masks=torch.rand(4, 96, 128),
        voxels=torch.rand(4, 32, 32, 32),
        pose=random_pose(4, torch.float32),
        meshes=fresh(real_batch(type(size)(1))[:4]),
    )
    return [[found] * size(1, 10)] * 2


@case("factored3d_ap", "10 images", ["Factored3DAP"])
def _(size):
    return Race(partial(metrics.factored3d_ap, *detections(size)))


@case("pix3d_ap", "10 images", ["Pix3DAP"])
def _(size):
    return Race(partial(metrics.pix3d_ap, *detections(size)))
