"""Which settings have no effect, given the other settings. Each maps to the reason."""

from collections.abc import Collection, Mapping
from typing import Any

from geomrecon.models.mesh_branch import VARIANTS

Settings = dict[str, Any]  # from a dotted name, such as "data.rooms.val", to its value

DERIVED_SETTINGS = ("model.num_classes", "model.class_names", "model.image_size")  # from the data
ROOMS_SETTINGS = (
    *("data.furniture", "data.test_furniture", "data.seed", "data.augment"),
    *("data.rooms.train", "data.rooms.val", "data.rooms.test"),
)
# One file of sizes may serve several models, so the size of an absent part is only reported.
PART_SIZE_SETTINGS = (
    *("model.rotation_bins", "model.roi_voxels", "model.roi_convolutions"),
    *("model.graph_convolutions", "model.graph_channels", "model.surface_samples"),
)
_REFINEMENT_FIELDS = (
    *("snapping", "normals", "graph_convolutions", "graph_channels", "surface_samples"),
    *("chamfer_weight", "normal_weight", "edge_weight"),
)
_VOXEL_MODELS = ("factored", "silhouette_implicit", "silhouette_explicit", "scene")
_MESH_MODELS = (*VARIANTS, "scene")
_CUBIFYING_MODELS = (*(n for n, v in VARIANTS.items() if v.sphere_level is None), "scene")
# The `ModelConfig` fields that only some models read, and those models.
_MODELS_BY_FIELD: dict[str, tuple[str, ...]] = {
    field_name: model_names
    for field_names, model_names in (
        (("rotation_bins", "voxel_weight", "rotation_weight"), _VOXEL_MODELS),
        (("scale_weight", "translation_weight"), _VOXEL_MODELS),
        (("silhouette_loss", "silhouette_weight"), ("silhouette_implicit", "scene")),
        (("projection_loss", "projection_weight"), ("silhouette_explicit", "scene")),
        (_REFINEMENT_FIELDS, _MESH_MODELS),
        (("roi_convolutions", "stages", "depth_weight", "normal_map_weight"), _MESH_MODELS),
        (("roi_voxels", "cubify_threshold", "roi_voxel_weight"), _CUBIFYING_MODELS),
        (("object_weight",), ("scene",)),
    )
    for field_name in field_names
}


def find_unused_by_data_kind(kind: str) -> dict[str, str]:
    names = ("data.root",) if kind == "rooms" else ROOMS_SETTINGS
    return dict.fromkeys(names, f"data.kind is {kind!r}")


def find_unused_by_models(model_names: Collection[str]) -> dict[str, str]:
    """The settings that none of `model_names` reads."""
    return {
        f"model.{field_name}": f"it applies only to the models {', '.join(readers)}"
        for field_name, readers in _MODELS_BY_FIELD.items()
        if set(readers).isdisjoint(model_names)
    }


def find_disabled_settings(settings: Mapping[str, Any]) -> dict[str, str]:
    """The settings of a feature that another setting disables."""
    reasons = {}
    if settings["model.snapping"] == "off":
        reasons["model.normals"] = "model.snapping is 'off'"
    if settings["model.stages"] == 0:
        reasons |= {f"model.{name}": "model.stages is 0" for name in _REFINEMENT_FIELDS}
    if "objects" not in settings["train.parts"]:
        loss_fields = [name for name in _MODELS_BY_FIELD if name.endswith(("_weight", "_loss"))]
        for name in (*loss_fields, "box_jitter", "surface_samples"):
            reasons[f"model.{name}"] = "train.parts does not include 'objects'"
    if not settings["run.cache_features"]:
        reasons["run.cache_folder"] = "run.cache_features is false"
    return reasons
