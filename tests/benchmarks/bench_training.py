"""What the projection loss and snapping add to a training step, and the mesh branch's speed."""

import statistics
import time
from dataclasses import asdict

import torch

from geomrecon import models
from geomrecon.data import Rooms, collate
from geomrecon.losses import mesh_losses
from geomrecon.models.mesh_targets import MeshTargets
from geomrecon.ops import sample_surface
from geomrecon.training import hardware, load_config
from tests.benchmarks.harness import compare
from tests.stock_branch import stock_losses, stock_stages

BOTH, HEADS = ["detector", "objects"], ["objects"]
hardware.tune_process()  # as `geomrecon train` does


def build(preset, **changes):
    torch.manual_seed(0)
    settings = asdict(load_config(preset).model) | {"pretrained_backbone": False} | changes
    return models.build(**settings)


def training_step(model, batch, parts, rate=1e-9, cached=True):
    """At the default rate the predictions stay as they are, and so does the work."""
    features = model.backbone(batch.images) if cached and model.config.freeze_backbone else None
    optimizer = torch.optim.AdamW(model.parameters(), rate, fused=True)

    def step():
        torch.manual_seed(0)
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=hardware.has_bfloat16("cpu")):
            losses = model.losses(batch, parts=parts, features=features)
        sum(losses.values()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 10)
        optimizer.step()

    return step


def warmed_up(preset, batch):
    """Trained a little, so that its voxels are shapes and not noise."""
    model = build(preset, freeze_backbone=True, stages=0)
    step = training_step(model, batch, HEADS, 1e-3)
    for _ in range(40):
        step()
    return model.state_dict()


def print_added(work, batch, addition, steps, pairs):
    """The two steps alternate, and the share is the median over pairs, which cancels drift."""
    times = []
    for pair in range(pairs + 1):
        taken = {}
        for index in (pair % 2, 1 - pair % 2):
            start = time.perf_counter()
            steps[index]()
            taken[index] = time.perf_counter() - start
        times.append((taken[0], taken[1]))
    plain, added = (statistics.median(each) * 1e3 for each in zip(*times[1:], strict=True))
    share = statistics.median(second / first for first, second in times[1:]) - 1
    label = f"training step, {work}, {len(batch.boxes)} objects"
    print(f"| {label} | without | {plain:,.2f} | | |")
    print(f"| | with {addition} | {added:,.2f} | | {share:+.1%} in time |", flush=True)


def compare_branches(preset, batch, weights):
    model = build(preset)
    model.load_state_dict(weights, strict=False)
    regions = models.Regions.from_boxes(batch.boxes.split(batch.counts), batch.camera)
    with torch.no_grad():
        maps, _ = model.encode(model.backbone(batch.images), regions)
    target, count = MeshTargets(batch.posed_meshes(), regions).meshes, model.config.surface_samples

    def ours():
        stages, _ = model.branch(maps, None, None, None)
        samples = sample_surface(target, count)
        losses = sum(torch.stack(mesh_losses(m, samples, num_samples=count)) for m in stages)
        losses.sum().backward()
        return losses

    def stock():
        losses = stock_losses(stock_stages(model.branch, maps)[0], target.clone(), count)
        losses.sum().backward()
        return losses

    def check(found, expected):  # The samples differ, and cubify's grid is half a cell larger.
        torch.testing.assert_close(found, expected, rtol=0.3, atol=0.02)

    work = f"mesh branch and its losses, `{preset}` sizes, {len(maps)} objects, float32"
    compare(work, ours, {"PyTorch3D": stock}, check)


def projection():
    rooms, names = collate(list(Rooms(16))), ("factored", "silhouette_explicit")
    for work, parts, cached, pairs in (
        ("`cpu` preset without cached features", BOTH, False, 24),
        ("`cpu` preset", BOTH, True, 50),
        ("its 3D heads alone", HEADS, True, 30),
    ):
        steps = [training_step(build("cpu", name=n), rooms, parts, cached=cached) for n in names]
        print_added(work, rooms, "the projection loss", steps, pairs)


def snapping(preset, rooms, cases):
    rooms = collate(list(rooms))
    weights = warmed_up(preset, rooms)
    for work, parts, pairs in cases:
        both = [build(preset, snapping=setting) for setting in ("off", "learned")]
        for model in both:
            model.load_state_dict(weights, strict=False)
        print_added(work, rooms, "snapping", [training_step(m, rooms, parts) for m in both], pairs)
    compare_branches(preset, rooms, weights)


if __name__ == "__main__":
    projection()
    slim = [("`cpu_meshes` preset", BOTH, 20), ("its 3D heads alone", HEADS, 20)]
    snapping("cpu_meshes", Rooms(8), slim)
    full = [("`pix3d` preset, one 640×480 room", BOTH, 7)]
    snapping("pix3d", Rooms(1, image_size=(480, 640)), full)
