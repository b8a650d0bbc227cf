"""Refines meshes by a normal map and a mask together."""

from typing import NamedTuple

import torch
from torch import Tensor

from geomrecon._checks import as_float, as_image_size, check_tensor, check_type, common_batch
from geomrecon._kernels.face_pixels import spread_to_pixels, sum_over_faces
from geomrecon._kernels.ragged import check_faces
from geomrecon._pytorch3d import Meshes
from geomrecon.fitting.input_checks import check_axes_not_mirrored, check_not_transposed
from geomrecon.fitting.outline_matching import mask_contour, outline_pulls
from geomrecon.fitting.shifts import local_shifts, overall_shifts
from geomrecon.fitting.surface import Surface
from geomrecon.fitting.topology import apply_displacement, clean_mesh
from geomrecon.geometry import Camera, affine
from geomrecon.geometry.meshes import expand_meshes, from_parts, pack
from geomrecon.geometry.normal_checks import check_normal_map
from geomrecon.ops import rasterize
from geomrecon.ops.normal_pooling import resample


class _Round(NamedTuple):
    """Weights, against a pull of one from each vertex to where it is."""

    smoothness: float
    normals: float
    outline: float
    sideways: float
    reach: float  # of the outline's pulls, as a share of the object's size
    face_pixels: float  # Faces are split first if those in view have more, on average.


_OVERALL_ROUNDS, _OVERALL_REACH = 3, 0.06
# First the whole surface bends. Then what is in view takes on detail, mostly along the view.
_ROUNDS = (
    _Round(30, 30, 3, 1, 0.06, 200),
    _Round(10, 30, 3, 1, 0.04, 200),
    _Round(5, 30, 3, 1, 0.03, 100),
    _Round(0, 10, 0.3, 9, 0.03, 40),
    _Round(0, 10, 0.3, 9, 0.03, 4),
    _Round(0, 10, 0.3, 9, 0.03, 4),
    _Round(0, 10, 0.3, 9, 0.03, 10),
)
# The smooth rounds' weights are for this many vertices, and scale so that a bend spreads as far.
_USUAL_VERTICES = 3000
_MOST_FACES_TO_SPLIT = 50_000
# Distances between unit normals, at which a pixel's and a face's target count half.
_PIXEL_DOUBT, _FACE_DOUBT = 0.3, 0.65
# A few pixels are weak evidence for a long face, whose far end they would turn into a spike. Its
# target counts for less if its visible area is below this fraction of its longest edge squared,
_MIN_VISIBLE_AREA = 0.1
# or if a corner would have to move by more than this multiple of the visible area's square root.
_MAX_RISE = 4.0


@torch.no_grad()
def refine_meshes(
    meshes: Meshes,
    normal_map: Tensor | None,
    camera: Camera,
    masks: Tensor | None = None,
    *,
    unknown: Tensor | None = None,
    subdivide: bool = True,
    check_frame: bool = True,
) -> Meshes:
    """Move each mesh until its outline follows a mask and its faces follow a normal map.

    Either cue may be None. No face turns by a right angle or more. There is no gradient.

    Args:
        meshes: In the world frame, and already roughly in place. Coincident vertices move as one,
            and the winding and doubled faces do not matter.
        normal_map: (B, 3, H, W) in the camera frame; zero means unknown. Like the masks, it covers
            the camera's whole image, at any resolution.
        camera: The view.
        masks: (B, H, W), above 0.5 where the object is. The frame's edge is no part of an outline.
        unknown: (B, H, W), above 0.5 where the image cannot tell, as behind an occluder.
        subdivide: Whether to split faces that are too coarse for the normal map. The given vertices
            stay first, in their order. Meshes with textures keep their faces.
        check_frame: Whether to reject a normal map that holds colours, faces away from the camera,
            or is mirrored against the mesh's own normals.

    Example:
        >>> from pytorch3d.utils import ico_sphere
        >>> from geomrecon import rasterize
        >>> camera = Camera.from_fov(40, (96, 96)).look_at(eye=(0, 0, 4))
        >>> seen = rasterize(ico_sphere(4), camera)
        >>> refined = refine_meshes(ico_sphere(3).scale_verts(1.1), seen.normals, camera, seen.mask)
        >>> bool((refined.verts_packed().norm(dim=1).mean() - 1).abs() < 0.03)
        True
    """
    check_type("meshes", meshes, Meshes)
    check_type("camera", camera, Camera)
    if normal_map is None and masks is None:
        raise ValueError("normal_map and masks must not both be None")
    if normal_map is not None:
        normal_map = as_float("normal_map", normal_map, ("B", 3, "H", "W"))
    images = {"normal_map": normal_map, "masks": masks, "unknown": unknown}
    for name, image in images.items():
        if image is not None:
            check_tensor(name, image, ("B", *[3] * (name == "normal_map"), "H", "W"))
            as_image_size(name, image.shape[-2:])
            check_not_transposed(name, image, camera)
    batch = common_batch(meshes=meshes, camera=camera, **images)
    meshes = expand_meshes(meshes, batch)
    packed = pack(meshes)
    check_faces(*packed[1:])
    for name, values in (images | {"meshes": packed.verts, "camera": camera.matrix()}).items():
        if values is not None and not values.isfinite().all():
            raise ValueError(f"{name} must be finite, got NaN or infinity")
    if not batch:
        return meshes

    def own(images: Tensor | None, item: int) -> Tensor | None:
        if images is None:
            return None
        image = images[item % len(images), None]
        if image.ndim == 4:
            return resample(image, camera.image_size)
        return resample((image > 0.5).byte()[None], camera.image_size)[0, 0].bool()

    results = []
    for item, (points, corners) in enumerate(packed.split()):
        view = camera[item % len(camera)].to(torch.float64)
        item_map, *item_masks = (own(image, item) for image in images.values())
        if item_map is not None and check_frame:
            name = "normal_map" if batch == 1 else f"item {item} of normal_map"
            _check_frame(name, from_parts([(points, corners)]), view, item_map, *item_masks)
        clean = clean_mesh(points.double(), corners)
        if len(clean.faces):
            surface = _refine(
                Surface(view.to_camera_frame(clean.verts[None])[0], clean.faces),
                Camera._from_valid(view.K, view.image_size, None, view.orthographic),
                item_map,
                *item_masks,
                subdivide=subdivide and meshes.textures is None,
            )
            moved = affine.apply(affine.invert(view.extrinsics()), surface.verts[None])[0]
            level_count = (len(surface.faces) // len(clean.faces)).bit_length() // 2
            moved, corners = apply_displacement(points.double(), corners, clean, moved, level_count)
            points = moved.to(points.dtype)
        results.append((points.detach(), corners))
    refined = from_parts(results)
    refined.textures = meshes.textures
    return refined


def _refine(
    surface: Surface,
    camera: Camera,
    normal_map: Tensor | None,
    mask: Tensor | None,
    unknown: Tensor | None,
    *,
    subdivide: bool,
) -> Surface:
    everywhere = torch.ones(camera.image_size, dtype=torch.bool, device=camera.device)
    known = everywhere if unknown is None else ~unknown
    inside = known if mask is None else mask & known
    contour = mask_contour(inside, known)
    view = camera.K.new_tensor([0, 0, 1])
    if not camera.orthographic and surface.verts[:, 2].mean() > 0:
        view = affine.unit(surface.verts.mean(0))

    for _ in range(_OVERALL_ROUNDS if len(contour.points) else 0):
        _, pulls = outline_pulls(surface.packed(), camera, contour, known, _OVERALL_REACH)
        surface.move(overall_shifts(surface, pulls, view))
    splits, face_pixels = subdivide and normal_map is not None, 0.0
    for weights in _ROUNDS:
        if normal_map is None and not weights.smoothness:
            break
        if (
            splits
            and face_pixels > weights.face_pixels
            and len(surface.faces) <= _MOST_FACES_TO_SPLIT
        ):
            surface = surface.subdivided()
        index, pulls = outline_pulls(surface.packed(), camera, contour, known, weights.reach)
        targets = torch.zeros_like(surface.areas)
        if normal_map is not None:
            targets, face_pixels = _targets(surface, camera, index, normal_map, inside[None])
        count = len(surface.verts)
        density = count / _USUAL_VERTICES if weights.smoothness else 1
        targets *= (density * weights.normals) ** 0.5
        pulls = pulls._replace(weights=pulls.weights * (count * weights.outline))
        stiffness = density * weights.smoothness, weights.sideways
        surface.move(local_shifts(surface, targets, pulls, view, *stiffness))
    return surface


def _targets(
    surface: Surface, camera: Camera, index: Tensor, normal_map: Tensor, inside: Tensor
) -> tuple[Tensor, float]:
    """Each face's target normal, as long as the root of its weight; and the mean pixels a face.

    A face across a crease takes the side that has more of its pixels. It counts for less if they
    disagree, or if it would have to turn far: that is a depth edge, or a wrong normal.
    """
    count = len(surface.faces)
    sums, pixels = sum_over_faces(normal_map, index, inside, normal_map, count)
    mean = spread_to_pixels(affine.unit(sums), index, inside, normal_map)
    trusted = normal_map / ((normal_map - mean).square().sum(1, True) + _PIXEL_DOUBT**2)
    normals = affine.unit(sum_over_faces(trusted, index, inside, normal_map, count)[0]).double()
    usual = float(pixels.sum() / pixels.count_nonzero().clamp_min(1))
    agreement = sums.norm(dim=1).clamp_max(pixels) / pixels.clamp_min(1)
    turn = 2 - 2 * affine.total(affine.unit(surface.areas) * normals).abs()
    weights = agreement.square() * (pixels / max(usual, 1)).sqrt() / (1 + turn / _FACE_DOUBT**2)
    weights *= _weigh_by_visible_area(surface, camera, normals, pixels)
    return normals * weights.sqrt()[:, None], usual


def _weigh_by_visible_area(
    surface: Surface, camera: Camera, normals: Tensor, pixel_counts: Tensor
) -> Tensor:
    """(F,) weights from 0 to 1 for the unit target `normals`."""
    corners = surface.verts.index_select(0, surface.faces.flatten()).view(-1, 3, 3)
    edges = corners - corners.roll(1, 1)
    depths = 1 if camera.orthographic else corners[:, 0, 2]
    areas = (pixel_counts * depths**2 / camera.K[0, :2, :2].det().abs()).clamp_min(1e-300)
    squared_lengths = affine.total(edges.square()).amax(1)
    squared_rises = affine.total(edges * normals[:, None]).square().amax(1)
    coverage = (areas / (_MIN_VISIBLE_AREA * squared_lengths)).clamp_max(1)
    return coverage / (1 + squared_rises / (_MAX_RISE**2 * areas)).square()


def _check_frame(
    name: str, mesh: Meshes, camera: Camera, normal_map: Tensor, *masks: Tensor | None
) -> None:
    """Check one item's map at the pixels that show the mesh, given its mask and unknown pixels."""
    raster, (mask, unknown) = rasterize(mesh, camera), masks
    used = raster.mask & normal_map.any(1)
    used = used if mask is None else used & mask
    used = used if unknown is None else used & ~unknown
    check_normal_map(normal_map, camera, used, name=name)
    hint = "Convert it with convert_normals, or pass check_frame=False if the mesh is what is wrong"
    check_axes_not_mirrored(name, normal_map, raster.normals, used, "opencv", hint)
