"""Runs a model on a photo of any size."""

import math
from dataclasses import replace
from functools import cache

import torch
from PIL import Image
from torch.nn.functional import pad
from torchvision.ops import nms
from torchvision.transforms.functional import pil_to_tensor

from geomrecon._checks import check_type
from geomrecon._files import PathLike
from geomrecon.data.resizing import fitted_size
from geomrecon.geometry import Camera
from geomrecon.geometry.camera_formats import intrinsics
from geomrecon.io.focal_length import convert_focal_to_pixels
from geomrecon.io.photos import Photo, load_photo
from geomrecon.metrics import Objects
from geomrecon.models import Model, load_pretrained
from geomrecon.models.surfaces import with_meshes
from geomrecon.scenes.reconstruction import Reconstruction

DEFAULT_FOCAL_35MM = 30.0  # 60° across the longer side of a 4:3 photo
_OVERLAY_SIDE = 800
# The detector suppresses overlaps within a class, so one sofa may also come out as a bed.
_SAME_OBJECT_IOU = 0.7
_pretrained = cache(load_pretrained)


def reconstruct(
    photo: PathLike,
    output: PathLike | None = None,
    *,
    model: Model | None = None,
    focal_pixels: float | None = None,
    focal_35mm: float | None = None,
    min_score: float = 0.5,
) -> Reconstruction:
    """Find the objects in a photo, and give each a mesh in the camera frame.

    The focal length is the one given, or else the photo's own from EXIF, or else 30 mm. If
    the EXIF does not fit the pixels, as after a crop, `ValueError` asks for the focal length.

    Args:
        photo: A file that `geomrecon.io.load_image` reads.
        output: A directory for `Reconstruction.save`. Without it nothing is written.
        model: Any trained reference model. By default `models.load_pretrained()`, loaded once.
        focal_pixels: The focal length in the photo's own pixels.
        focal_35mm: Or its full-frame equivalent in millimetres.
        min_score: Objects with a lower score are dropped.

    Example:
        >>> import tempfile
        >>> from geomrecon import data, viz
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     viz.save_image(f"{directory}/room.png", data.Rooms(1, "val")[0].image)
        ...     scene = reconstruct(f"{directory}/room.png", f"{directory}/room")
        >>> len(scene.objects.meshes) == len(scene.names) > 0
        True
    """
    _check_options(focal_pixels, focal_35mm, min_score)
    model = _pretrained() if model is None else model
    check_type("model", model, Model)
    loaded = load_photo(photo, max(_OVERLAY_SIDE, *model.config.image_size))
    focal, source = _choose_focal(photo, loaded, focal_pixels, focal_35mm)
    height, width = loaded.size
    K = intrinsics(torch.tensor([[focal]]).float(), torch.tensor([[width / 2, height / 2]]))
    objects = _find_objects(model, loaded.preview, K, loaded.size, min_score)
    classes = model.config.class_names or [f"class{n}" for n in range(model.config.num_classes)]
    result = Reconstruction(objects, list(classes), K, loaded.size, source, loaded.preview)
    if output is not None:
        result.save(output)
    return result


def _check_options(focal_pixels: float | None, focal_35mm: float | None, min_score: float) -> None:
    if focal_pixels is not None and focal_35mm is not None:
        raise ValueError("give focal_pixels or focal_35mm, not both")
    for name, value in (("focal_pixels", focal_pixels), ("focal_35mm", focal_35mm)):
        if value is not None and not 0 < value < math.inf:
            raise ValueError(f"{name} must be a number above 0, got {value}")
    if not 0 <= min_score <= 1:
        raise ValueError(f"min_score must be from 0 to 1, got {min_score}")


def _choose_focal(
    path: PathLike, photo: Photo, pixels: float | None, full_frame: float | None
) -> tuple[float, str]:
    if pixels is not None:
        return pixels, "given"
    if full_frame is not None:
        return convert_focal_to_pixels(full_frame, photo.size), "given"
    if photo.focal_error:
        raise ValueError(
            f"the focal length of {path} is unknown: {photo.focal_error}. Pass focal_pixels or "
            "focal_35mm (--focal-pixels or --focal-35mm on the command line)"
        )
    if photo.focal_pixels is not None:
        return photo.focal_pixels, "exif"
    return convert_focal_to_pixels(DEFAULT_FOCAL_35MM, photo.size), "default"


@torch.no_grad()
def _find_objects(
    model: Model, preview: Image.Image, K: torch.Tensor, size: tuple[int, int], min_score: float
) -> Objects:
    """Scaled and padded as in training. The boxes come back in the photo's own pixels."""
    rows, columns = model.config.image_size
    height, width = used = fitted_size(size, (rows, columns))
    zoom = torch.tensor([width / size[1], height / size[0], 1])
    device = next(model.parameters()).device
    camera = Camera(K * zoom[:, None], (rows, columns)).to(device)
    image = pil_to_tensor(preview.resize((width, height), Image.Resampling.BILINEAR)) / 255
    images = pad(image, (0, columns - width, 0, rows - height))[None].to(device)

    features = model.backbone(images)
    # The detector applies its own threshold first, which would override a lower `min_score`.
    roi_heads = model.detector.rcnn.roi_heads
    model_threshold = roi_heads.score_thresh
    roi_heads.score_thresh = min(model_threshold, min_score)
    try:
        (detections,) = model.detector(features, [used])
    finally:
        roi_heads.score_thresh = model_threshold
    assert detections.scores is not None and detections.labels is not None
    kept = nms(detections.boxes, detections.scores, _SAME_OBJECT_IOU)
    kept = kept[detections.scores[kept] >= min_score]
    (objects,) = model(
        images, camera, [detections.boxes[kept]], image_sizes=[used], features=features
    )
    return replace(
        with_meshes(objects),
        boxes=objects.boxes / zoom[:2].repeat(2).to(device),
        scores=detections.scores[kept],
        labels=detections.labels[kept],
    )
