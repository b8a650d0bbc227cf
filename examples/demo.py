"""Snap a rough mesh to a normal map, and recover a voxel object's pose from its silhouette.

With no arguments the demo makes its own input. Given a mesh, a normal map and a camera, it snaps
those instead.
"""

import argparse
from pathlib import Path

import torch
from PIL.Image import Image
from pytorch3d.structures import Meshes
from pytorch3d.utils import ico_sphere
from torch import Tensor
from torch.nn.functional import avg_pool2d

from geomrecon import (
    Camera,
    Pose,
    SurfaceSnapping,
    VoxelProjector,
    io,
    metrics,
    rasterize,
    viz,
)
from geomrecon.geometry.normal_frames import NORMAL_FRAMES

PICTURE_SIDE = 384
POSE_STEPS = 300
POSE_TRIES = 4


def rounded_cube(level: int, noise: float = 0.0) -> Meshes:
    sphere = ico_sphere(level)
    verts = sphere.verts_packed()
    verts = verts / verts.norm(p=6, dim=1, keepdim=True)
    return Meshes([verts * (1 + noise * torch.randn(len(verts), 1))], sphere.faces_list())


def made_scene() -> tuple[Meshes, Tensor, Camera]:
    """A noisy shape, the normal map of the clean one, and the camera that sees both."""
    camera = Camera.from_fov(35, (256, 256)).look_at(eye=(3.0, 2.5, 4.0))
    return rounded_cube(4, noise=0.02), rasterize(rounded_cube(6), camera).normals, camera


def snap(mesh: Meshes, normal_map: Tensor, camera: Camera, alpha: float) -> tuple[Meshes, dict]:
    """The snapped mesh, and labelled pictures of the work."""
    snapped = SurfaceSnapping(alpha, learnable=False)(mesh, normal_map, camera)

    zoom = PICTURE_SIDE / max(camera.image_size)
    view = camera.resize([max(round(zoom * side), 1) for side in camera.image_size])
    seen = camera.resize(normal_map.shape[2:])
    rasters = rasterize(mesh, seen), rasterize(snapped, seen)
    shared = rasters[0].mask & rasters[1].mask & normal_map.any(1)
    if not shared.any():
        raise ValueError("the camera sees no part of the mesh where the normal map is known")
    before, after = (metrics.normal_map_error(r.normals, normal_map, shared) for r in rasters)
    print(f"Snapping {len(mesh.verts_packed()):,} vertices to a normal map, α = {alpha:g}")
    report("angle to the normal map (°)", before, after)
    return snapped, {
        "normal map": viz.draw_normals(normal_map).resize(view.image_size[::-1]),
        "rough mesh": viz.draw_meshes(mesh, view),
        "snapped": viz.draw_meshes(snapped, view),
    }


def voxel_chair() -> Tensor:
    """(1, 32, 32, 32), indexed [z, y, x]. As in the camera's frame, y points down."""
    voxels = torch.zeros(1, 32, 32, 32)
    voxels[0, 6:26, 16:19, 6:26] = 1  # seat
    voxels[0, 23:26, 1:16, 6:26] = 1  # back
    for z in (6, 23):
        for x in (6, 23):
            voxels[0, z : z + 3, 19:31, x : x + 3] = 1
    return voxels


def descend(voxels: Tensor, start: Pose, camera: Camera, target: Tensor) -> Pose:
    """The pose near `start` whose silhouette is most like `target`."""
    projector = VoxelProjector(reduce="alpha")
    # One silhouette has local minima, so several turns of the guess descend as one batch.
    rotation = start.rotation + 0.15 * torch.randn(POSE_TRIES, 4)
    rotation[0] = start.rotation[0]
    rotation.requires_grad_()
    translation = start.translation.repeat(POSE_TRIES, 1).requires_grad_()
    optimizer = torch.optim.Adam([{"params": rotation, "lr": 0.005}, {"params": translation}], 0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, POSE_STEPS)
    for _ in range(POSE_STEPS):
        optimizer.zero_grad()
        difference = projector(voxels, Pose(rotation, translation), camera) - target
        # Coarse copies let a leg feel its place from afar.
        losses = sum(avg_pool2d(difference, size).square().mean((1, 2)) for size in (1, 4, 16))
        losses.sum().backward()
        optimizer.step()
        schedule.step()
    return Pose(rotation, translation).detach()[losses.argmin()]


def recover_pose() -> dict[str, Image]:
    """Fit a pose to one silhouette by gradient descent. Gives labelled pictures of the work."""
    voxels, camera = voxel_chair(), Camera.from_fov(30, (64, 64))
    projector = VoxelProjector(reduce="alpha")
    truth = Pose(torch.tensor([[0.92, 0.18, 0.33, 0.06]]), torch.tensor([[0.0, 0.0, 2.6]]))
    start = Pose(torch.tensor([[0.9, 0.06, 0.42, -0.1]]), torch.tensor([[-0.12, 0.08, 3.0]]))

    poses = Pose.cat([start, descend(voxels, start, camera, projector(voxels, truth, camera))])
    print(f"Fitting a pose to a silhouette, {POSE_STEPS} steps, best of {POSE_TRIES} tries")
    report("rotation error (°)", *metrics.rotation_error(poses.rotation, truth.rotation))
    report("translation error", *metrics.translation_error(poses.translation, truth.translation))
    view = camera.resize((PICTURE_SIDE, PICTURE_SIDE))
    outline = viz.draw_silhouettes(projector(voxels, truth, view), colors="#f0a04b")
    return {
        "silhouette": outline,
        "first guess": viz.draw_voxels(voxels, poses[0], view, photo=outline),
        "fitted pose": viz.draw_voxels(voxels, poses[1], view, photo=outline),
    }


def report(name: str, before: Tensor, after: Tensor) -> None:
    print(f"  {name:<28} {before.item():7.3f} -> {after.item():.3f}")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="a mesh, a normal map and a camera")
    parser.add_argument("--normal-frame", choices=NORMAL_FRAMES, help="the normal map's frame")
    parser.add_argument("--alpha", type=float, default=5.0, help="the weight of the normals")
    parser.add_argument("--output", type=Path, default=Path("outputs"), help="a folder to write in")
    arguments = parser.parse_args(argv)
    if arguments.files and (len(arguments.files) != 3 or not arguments.normal_frame):
        parser.error("give a mesh, a normal map, a camera and --normal-frame, or none of them")

    torch.manual_seed(0)
    try:
        if arguments.files:
            mesh, normal_map, camera = arguments.files
            normal_map = io.load_normal_map(normal_map, frame=arguments.normal_frame)
            scene = io.load_mesh(mesh), normal_map, io.load_camera(camera)
        else:
            scene = made_scene()
        print("The first run compiles the kernels, which takes a while.", flush=True)
        snapped, pictures = snap(*scene, arguments.alpha)
    except (OSError, ValueError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")
    pictures |= recover_pose()

    arguments.output.mkdir(parents=True, exist_ok=True)
    io.save_mesh(arguments.output / "demo.obj", snapped)
    viz.save_image(arguments.output / "demo.png", viz.grid(pictures, columns=3))
    print(f"Wrote {arguments.output / 'demo.png'} and {arguments.output / 'demo.obj'}")


if __name__ == "__main__":
    main()
