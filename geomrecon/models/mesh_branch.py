"""From RoI features to meshes: start one, then refine and snap it in turn."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from geomrecon._pytorch3d import Meshes
from geomrecon.geometry import RoIFrame
from geomrecon.geometry.meshes import pack_verts, with_verts
from geomrecon.models import first_meshes
from geomrecon.models.config import ModelConfig
from geomrecon.models.refinement import RefinementStage
from geomrecon.models.roi_heads import RoIVoxelHead
from geomrecon.ops import SurfaceSnapping, VertexGraph

# Snapping sees each box at this many pixels a side, so small objects snap as large ones do.
WINDOW_SIDE = 56
# As a share of a mesh's extent: far below what a prediction gets right, for half the iterations.
_TOLERANCE = 1e-3
# Not far past 1, depth becomes infinite.
_FARTHEST_Z = 1.15


class Variant(NamedTuple):
    """How the mesh branch is set up. Without a sphere's level, it starts from predicted voxels."""

    sphere_level: int | None = None
    subdivides: bool = False
    attends: bool = False


VARIANTS = {
    "mesh_rcnn": Variant(),
    "sphere_init": Variant(sphere_level=4),
    "pixel2mesh": Variant(sphere_level=2, subdivides=True),
    "gcn_transformer": Variant(attends=True),
}


class MeshBranch(nn.Module):
    """The variant that `config.name` names, or else Mesh R-CNN's, on maps of `channels`.

    Example:
        >>> from geomrecon import Camera
        >>> box, depths = torch.tensor([[8, 8, 40, 30]]), torch.tensor([[2.0, 3.0]])
        >>> frame = RoIFrame(Camera.from_fov(60, (48, 64)), box, depths)
        >>> cues = torch.zeros(1, 3, 28, 28), torch.ones(1, 28, 28).bool()
        >>> branch = MeshBranch(16, ModelConfig("pixel2mesh"))
        >>> stages, _ = branch(torch.rand(1, 16, 14, 14), frame, *cues)
        >>> [len(meshes.verts_packed()) for meshes in stages]
        [162, 642, 2562]
    """

    def __init__(self, channels: int, config: ModelConfig) -> None:
        super().__init__()
        self.variant, self.threshold = VARIANTS.get(config.name, Variant()), config.cubify_threshold
        from_voxels = self.variant.sphere_level is None
        self.voxel_head = RoIVoxelHead(channels, config.roi_voxels) if from_voxels else None
        sizes = channels, config.graph_channels, config.graph_convolutions
        self.stages = nn.ModuleList(
            RefinementStage(*sizes, first=number == 0, attention=self.variant.attends)
            for number in range(config.stages)
        )
        self.snapping: SurfaceSnapping | None = None
        if config.snapping != "off":
            learned = config.snapping == "learned"
            # The branch builds its own meshes, whose faces already share their vertices.
            self.snapping = SurfaceSnapping(
                1.0 if learned else config.snapping, learned, tolerance=_TOLERANCE, weld=False
            )

    def forward(
        self, maps: Tensor, frame: RoIFrame, normals: Tensor, masks: Tensor
    ) -> tuple[list[Meshes], Tensor | None]:
        """Each stage's meshes in the cube of `frame`, and the voxel logits if there are any.

        Args:
            maps: (N, channels, S, S) features of each box.
            frame: Places the meshes before the camera, for snapping.
            normals: (N, 3, H, W) over each box, in the camera frame.
            masks: (N, H, W) over each box: where its object is visible.
        """
        level = self.variant.sphere_level or 0
        logits = None if self.voxel_head is None else self.voxel_head(maps)
        if logits is None:
            meshes = first_meshes.spheres(level, len(maps), maps.device)
        else:
            meshes = first_meshes.cubified(logits.sigmoid(), self.threshold)
        graph, features, results = None, None, []
        for number, stage in enumerate(self.stages):
            if features is not None and self.variant.subdivides:
                meshes, features = first_meshes.subdivided(meshes, features, level + number - 1)
            if graph is None or self.variant.subdivides:
                graph = VertexGraph(meshes)
            meshes, features = stage(maps, meshes, graph, features)
            if self.snapping is not None:
                window = frame.camera.crop(frame.boxes, (WINDOW_SIDE, WINDOW_SIDE))
                snapped = self.snapping(to_camera(meshes, frame), normals, window, masks)
                meshes = frame.meshes_to_roi(snapped)
            results.append(meshes)
        return results or [meshes], logits


def to_camera(meshes: Meshes, frame: RoIFrame) -> Meshes:
    """Predicted meshes in the camera frame, at finite depths however wild they are."""
    verts = pack_verts(meshes)[0]
    excess = (verts[:, 2].detach() - _FARTHEST_Z).clamp_min(0)
    held = verts - torch.nn.functional.pad(excess[:, None], (2, 0))
    return frame.meshes_to_world(with_verts(meshes, held))
