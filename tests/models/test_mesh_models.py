from dataclasses import replace

import pytest
import torch

from geomrecon import Camera, RoIFrame, metrics, models, rasterize
from geomrecon.data import Rooms, collate
from geomrecon.geometry.meshes import pack
from geomrecon.losses import mesh_losses
from geomrecon.models.first_meshes import cubified, spheres
from geomrecon.models.mesh_targets import MeshTargets
from geomrecon.training import evaluate
from tests.stock_branch import stock_losses, stock_stages
from tests.tiny_models import MESH_MODELS, SIZE, VOXEL_MODELS, tiny_model, without_objects

each_model = pytest.mark.parametrize("name", MESH_MODELS)


class Listed(list):
    classes = Rooms.classes


@pytest.fixture(scope="module")
def rooms():
    return Rooms(2, image_size=SIZE, voxel_resolution=16)


@pytest.fixture(scope="module")
def batch(rooms):
    return collate(list(rooms))


def stirred(model):
    """Layers that start at zero would hide everything before them."""
    for parameter in model.branch.stages.parameters():
        torch.nn.init.normal_(parameter, std=0.03)
    return model


def regions_of(batch):
    return models.Regions.from_boxes(batch.boxes.split(batch.counts), batch.camera)


def test_these_are_all_the_models():
    assert models.available() == [*VOXEL_MODELS, *MESH_MODELS]


@each_model
def test_a_model_overfits_with_snapping_and_predicts_the_same_once_loaded(name, tmp_path):
    # One whole object an image, to be quick.
    samples = Listed()
    for sample in Rooms(2, image_size=SIZE, voxel_resolution=16):
        inside = (sample.boxes[:, :2] > 0) & (sample.boxes[:, 2:] < torch.tensor(SIZE[::-1]))
        row = [int((sample.visible_masks.sum((1, 2)) * inside.all(1)).argmax())]
        fields = ("boxes", "labels", "masks", "voxels", "visible_masks", "meshes", "pose")
        samples.append(replace(sample, **{f: getattr(sample, f)[row] for f in fields}))
    batch = collate(samples)
    settings = {"freeze_backbone": True, "box_jitter": 0.0, "roi_voxels": 12, "edge_weight": 0.1}
    model = tiny_model(name, snapping="learned", **settings)
    before = evaluate(model.eval(), samples, detect=False).summary()
    features, steps = model.train().backbone(batch.images), 100
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, total_steps=steps)
    for _ in range(steps):
        optimizer.zero_grad()
        sum(model.losses(batch, parts=["objects"], features=features).values()).backward()
        optimizer.step()
        schedule.step()

    after = evaluate(model.eval(), samples, detect=False).summary()
    assert after["F1@0.3"]["mean"] > max(0.5, 2 * before["F1@0.3"]["mean"]), (before, after)
    assert after["visible normal"]["mean"] > 0.75, after
    found = model.predict(batch)
    for image, objects in enumerate(found):
        cast = rasterize(objects.meshes, batch.camera[image]).mask
        assert metrics.silhouette_iou(cast, samples[image].masks) > 0.55
        assert abs(objects.distances / samples[image].pose.translation[:, 2] - 1) < 0.1

    models.save(tmp_path / "model.safetensors", model)
    loaded = models.load(tmp_path / "model.safetensors")
    assert loaded.config == model.config and loaded.branch.snapping.alpha != 1
    assert torch.equal(
        loaded.predict(batch)[1].meshes.verts_packed(), found[1].meshes.verts_packed()
    )


@each_model
def test_alpha_and_the_normal_head_learn_through_the_layer_under_autocast(name, batch):
    model = stirred(tiny_model(name, snapping="learned", freeze_backbone=True))
    with torch.autocast("cpu"):
        losses = model.losses(batch, parts=["objects"])
    assert {loss.dtype for loss in losses.values()} == {torch.float32}
    losses["chamfer"].backward()
    through = [model.normal_head.output.weight, *model.branch.stages[0].parameters()]
    assert model.branch.snapping.log_alpha.grad != 0
    assert all(p.grad.isfinite().all() for p in through) and through[0].grad.abs().sum() > 0


@pytest.mark.parametrize("name", MESH_MODELS[:3])
def test_the_branch_equals_the_same_on_stock_ops(name):
    branch, maps = stirred(tiny_model(name)).branch, torch.randn(2, 32, 14, 14)
    branch.threshold = 0.0 if name == "mesh_rcnn" else None
    ours, _ = branch(maps, None, None, None)
    theirs, _ = stock_stages(branch, maps)
    for found, expected in zip(ours, theirs, strict=True):
        assert len(found.faces_packed()) == len(expected.faces_packed())
        if name != "mesh_rcnn":  # cubify splits its squares along other diagonals.
            torch.testing.assert_close(
                found.verts_packed(), expected.verts_packed(), atol=1e-4, rtol=0
            )
    target = spheres(1, 2, maps.device).scale_verts(0.5)
    total = sum(torch.stack(mesh_losses(meshes, target, num_samples=1000)) for meshes in theirs)
    torch.testing.assert_close(total, stock_losses(theirs, target, 1000), rtol=0.15, atol=0)


@each_model
def test_a_batch_equals_its_images(name, batch, rooms):
    model = stirred(tiny_model(name, snapping="off")).eval()
    for together, sample in zip(model.predict(batch), rooms, strict=True):
        (alone,) = model.predict(collate([sample]))
        torch.testing.assert_close(
            together.meshes.verts_packed(), alone.meshes.verts_packed(), atol=1e-3, rtol=1e-3
        )


@each_model
def test_an_image_may_have_no_objects(name, rooms):
    model = tiny_model(name, min_score=1.0, snapping="learned")
    nothing = without_objects(rooms[0])
    for empty in (collate([nothing]), collate([replace(nothing, normal_map=None)])):
        losses = model.losses(empty)
        sum(losses.values()).backward()
        assert losses["chamfer"] == losses["distance"] == losses["normal_map"] == 0
        assert all(p.grad is None or p.grad.isfinite().all() for p in model.parameters())
    for detect in (False, True):
        assert len(model.predict(empty, detect=detect)[0].meshes) == 0
    mixed = Listed([nothing, rooms[1]])
    assert evaluate(model, mixed).average_precision["mesh"] == 0


@pytest.mark.parametrize("bias", [-20.0, 20.0])
def test_empty_or_full_voxels_and_a_thin_box_give_meshes_and_losses(batch, bias):
    model = tiny_model("mesh_rcnn", snapping=1)
    torch.nn.init.constant_(model.branch.voxel_head.output.bias, bias)
    torch.nn.init.constant_(model.depth_head.output.bias, bias)
    boxes = batch.boxes.clone()
    boxes[0, 2], boxes[1, 3] = boxes[0, 0] + 1, boxes[1, 1]
    thin = replace(batch, boxes=boxes)
    sum(model.losses(thin, parts=["objects"]).values()).backward()
    assert all(p.grad is None or p.grad.isfinite().all() for p in model.parameters())
    meshes = model.predict(thin)[0].meshes
    assert meshes.valid.all() and (meshes.verts_packed()[:, 2] > 0).all()


def test_noise_makes_a_mesh_of_bounded_size():
    clean = torch.zeros(24, 24, 24)
    clean[3:9, 4:6, 5:20] = 1
    checkers = (torch.arange(25**3).view(25, 25, 25)[:24, :24, :24] % 2).float()
    meshes = cubified(torch.stack([torch.rand(24, 24, 24), checkers, clean]), 0.8)
    assert (meshes.num_faces_per_mesh() <= 24 * 24**2).all()
    assert meshes.num_faces_per_mesh()[2] == 4 * (6 * 2 + 2 * 15 + 15 * 6)


@pytest.mark.parametrize("size", [(33, 35), (100, 37), (30, 200)])
def test_a_full_grid_covers_exactly_its_box_at_any_image_size(size):
    model = tiny_model("mesh_rcnn").eval()
    torch.nn.init.constant_(model.branch.voxel_head.output.bias, 20.0)
    camera = Camera(torch.tensor([[[50.0, 3, 9], [0, 70, 20], [0, 0, 1]]]), size)
    (found,) = model(torch.rand(1, 3, *size), camera, [torch.tensor([[5, 8, 30, 21]])])
    expected = torch.zeros(1, *size, dtype=torch.bool)
    expected[0, 8:21, 5:30] = True
    assert torch.equal(rasterize(found.meshes, camera).mask, expected)


def test_targets_cast_the_true_masks(batch):
    regions = regions_of(batch)
    targets = MeshTargets(batch.posed_meshes(), regions)
    cover, cast = regions.crop_masks(batch.masks, 16), targets.voxels(16).amax(1)
    assert cast[cover > 0.9].mean() > 0.98 and cast[cover == 0].mean() < 0.3
    points, _, _, lengths = targets.samples(200)
    assert all(
        own[:length].abs().max() <= 1.25 for own, length in zip(points, lengths, strict=True)
    )


def test_given_normals_turn_the_surface_and_only_within_the_mask(batch):
    model = tiny_model("sphere_init", snapping=20, normals="given")
    regions = regions_of(batch)
    frame = RoIFrame(regions.camera, regions.boxes, torch.tensor([[3.0, 4.0]]))
    wall = torch.tensor([0.6, 0.0, -0.8]).view(1, 3, 1, 1)
    window = regions.camera.crop(regions.boxes, (32, 32))

    def error(mask):
        maps = torch.randn(len(regions), 32, 14, 14)
        meshes = model.branch(maps, frame, wall, torch.full((1, 1, 1), mask))[0][-1]
        raster = rasterize(frame.meshes_to_world(meshes), window)
        return metrics.normal_map_error(
            raster.normals, wall.expand(1, 3, 32, 32), raster.mask
        ).mean()

    assert error(True) < 0.6 * error(False)
    with pytest.raises(ValueError, match="needs a normal_map"):
        model(batch.images, batch.camera, batch.boxes.split(batch.counts))


def test_a_normal_map_of_any_size_replaces_the_estimate(batch):
    model, boxes = tiny_model("mesh_rcnn", snapping=1).eval(), batch.boxes.split(batch.counts)
    doubled = batch.normal_map.repeat_interleave(2, 2).repeat_interleave(2, 3)
    own, given, larger = (
        pack(model(batch.images, batch.camera, boxes, normal_map=normal_map)[1].meshes).verts
        for normal_map in (None, batch.normal_map, doubled)
    )
    assert torch.equal(given, larger) and not torch.allclose(own, given, atol=1e-2)


def test_each_image_falls_back_on_its_own_to_rendered_normals_and_amodal_masks(batch, rooms):
    mixed = collate([replace(rooms[0], normal_map=None, visible_masks=None), rooms[1]])
    rendered, own = mixed.normals().split(1)
    seen = rooms[0].visible_masks.any(0, keepdim=True)
    assert metrics.normal_map_error(rendered, batch.normal_map[:1], seen) < 1
    assert torch.equal(own, batch.normal_map[1:])
    assert torch.equal(mixed.seen_masks, torch.cat([rooms[0].masks, rooms[1].visible_masks]))


def test_bad_settings_are_named(batch):
    for value in ("on", -1, True, float("nan")):
        with pytest.raises(ValueError, match="snapping must be"):
            tiny_model("mesh_rcnn", snapping=value)
    with pytest.raises(ValueError, match="snapping is for the mesh models"):
        tiny_model("factored", snapping=1)
    with pytest.raises(ValueError, match="normal_map is for a model that snaps"):
        tiny_model("mesh_rcnn")(batch.images, batch.camera, normal_map=batch.normal_map)
