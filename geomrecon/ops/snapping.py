"""Surface snapping (Hu, Schwing and Yeh): move vertices so that faces turn toward given normals."""

import math
from numbers import Real

import torch
from torch import Tensor, nn

from geomrecon._checks import (
    as_count,
    as_float,
    check_same_device,
    check_tensor,
    check_type,
)
from geomrecon._kernels.registry import refuse_tangents
from geomrecon._kernels.snap import snap_solve
from geomrecon._kernels.weld import find_coincident_vertices
from geomrecon._pytorch3d import Meshes
from geomrecon.geometry import Camera
from geomrecon.geometry.meshes import PackedMeshes, expand_meshes, pack, with_verts
from geomrecon.ops.normal_pooling import check_normal_inputs, pool_packed

DEFAULT_MAX_ITERATIONS = 10_000
# Float64 is solved closely enough for finite differences.
_DEFAULT_TOLERANCES = {torch.float32: 5e-6, torch.float64: 1e-12}


def snap_vertices(
    verts: Tensor,
    faces: Tensor,
    face_normals: Tensor,
    alpha: float | Tensor = 1.0,
    *,
    tolerance: float | None = None,
    max_iterations: int = DEFAULT_MAX_ITERATIONS,
) -> Tensor:
    """Minimise ‖X − V‖² + α·Σ_faces Σ_edges (n·(X_j − X_k))² over the vertices X.

    Gradients reach `verts`, `face_normals` and `alpha`, at the cost of one more solve. Only `faces`
    connects the vertices: for a mesh from a file, use `snap_meshes` or call `weld_vertices` first.

    Args:
        verts: (V, 3).
        faces: (F, 3) indices into `verts`.
        face_normals: (F, 3) targets, in the frame of `verts`. The length is a weight, so zero
            leaves a face free; the sign does not matter.
        alpha: The weight of the normals, at least 0. A number, or a tensor that holds one.
        tolerance: A bound on the error of every vertex, as a share of the mesh's extent. By default
            5e-6 for float32 and 1e-12 for float64.
        max_iterations: Of conjugate gradients.

    Returns:
        (V, 3), in the type of `verts`.

    Raises:
        RuntimeError: If the solve does not converge.

    Example:
        >>> verts = torch.tensor([[0.0, 0, 0], [1, 0, 0], [0, 1, 3]])
        >>> snap_vertices(verts, torch.tensor([[0, 1, 2]]), torch.tensor([[0.0, 0, 1]]))[:, 2]
        tensor([0.7500, 0.7500, 1.5000])
    """
    verts = as_float("verts", verts, ("V", 3))
    check_tensor("faces", faces, ("F", 3), "integer")
    check_same_device(verts=verts, faces=faces)
    packed = PackedMeshes.from_single(verts, faces.long())
    return _snap(packed, face_normals, alpha, tolerance, max_iterations, weld=False)


def snap_meshes(
    meshes: Meshes,
    face_normals: Tensor,
    alpha: float | Tensor = 1.0,
    *,
    tolerance: float | None = None,
    max_iterations: int = DEFAULT_MAX_ITERATIONS,
    weld: bool = True,
) -> Meshes:
    """`snap_vertices` for each mesh of a batch, on its own. Faces and textures are kept.

    Args:
        meshes: A ragged batch.
        face_normals: (F, 3) targets for the packed faces, in the meshes' frame.
        alpha: One value, or (B,). A single mesh is broadcast over B values.
        tolerance: As in `snap_vertices`.
        max_iterations: As in `snap_vertices`.
        weld: Whether the vertices that `weld_vertices` would merge move as one, so that a mesh
            whose faces do not share their vertices stays connected. Their count and order stay.

    Example:
        >>> from pytorch3d.utils import ico_sphere
        >>> spheres = ico_sphere(1).extend(2)
        >>> snapped = snap_meshes(spheres, spheres.faces_normals_packed(), torch.tensor([0.5, 2.0]))
        >>> torch.allclose(snapped.verts_packed(), spheres.verts_packed(), atol=1e-6)
        True
    """
    check_type("meshes", meshes, Meshes)
    if isinstance(alpha, Tensor) and alpha.ndim == 1 and len(meshes) == 1 != len(alpha):
        face_normals = as_float("face_normals", face_normals, ("F", 3)).repeat(len(alpha), 1)
        meshes = expand_meshes(meshes, len(alpha))
    snapped = _snap(pack(meshes), face_normals, alpha, tolerance, max_iterations, weld)
    return with_verts(meshes, snapped)


class SurfaceSnapping(nn.Module):
    """The snapping layer: find the visible faces, pool a normal map over them, and snap.

    Gradients reach the vertices, the normal map, α and the camera's rotation, but not the choice of
    which pixels show which face.

    Args:
        alpha: The weight of the normals, or its starting value. At 0 it gets no gradient.
        learnable: Whether α is trained. It is held as the parameter `log_alpha`, and so stays
            positive. A fixed α is a buffer of the same name, so either loads the other's state.
        tolerance: As in `snap_vertices`.
        max_iterations: As in `snap_vertices`.
        weld: As in `snap_meshes`.

    Example:
        >>> from pytorch3d.utils import ico_sphere
        >>> from geomrecon import rasterize
        >>> camera = Camera.from_fov(40, (64, 64)).look_at(eye=(0, 0, 4))
        >>> normal_map = rasterize(ico_sphere(3), camera).normals
        >>> SurfaceSnapping(alpha=2.0)(ico_sphere(1), normal_map, camera).verts_packed().shape
        torch.Size([42, 3])
    """

    log_alpha: Tensor

    def __init__(
        self,
        alpha: float = 1.0,
        learnable: bool = True,
        *,
        tolerance: float | None = None,
        max_iterations: int = DEFAULT_MAX_ITERATIONS,
        weld: bool = True,
    ) -> None:
        super().__init__()
        if isinstance(alpha, Tensor) and alpha.numel() == 1:
            alpha = alpha.item()
        check_type("alpha", alpha, Real)
        if not 0 <= alpha < math.inf:
            raise ValueError(f"alpha must be finite and not negative, got {alpha}")
        _check_stopping(tolerance, max_iterations)
        # Finite even for α = 0, or weight decay would make it NaN.
        log_alpha = torch.tensor(math.log(alpha) if alpha else -1e4)
        if learnable:
            self.log_alpha = nn.Parameter(log_alpha)
        else:
            self.register_buffer("log_alpha", log_alpha)
        self.tolerance, self.max_iterations, self.weld = tolerance, max_iterations, weld

    @property
    def alpha(self) -> Tensor:
        """The current α, as a scalar tensor."""
        return as_float("log_alpha", self.log_alpha, ()).exp()

    def forward(
        self, meshes: Meshes, normal_map: Tensor, camera: Camera, masks: Tensor | None = None
    ) -> Meshes:
        """Snap each mesh to its normal map. The arguments are those of `pool_face_normals`."""
        meshes, normal_map = check_normal_inputs(meshes, normal_map, camera, masks)
        packed = pack(meshes)
        face_normals = pool_packed(packed, normal_map, camera, masks)
        options = self.tolerance, self.max_iterations, self.weld
        return with_verts(meshes, _snap(packed, face_normals, self.alpha, *options))

    def extra_repr(self) -> str:
        return f"alpha={self.alpha.item():.4g}, learnable={self.log_alpha.requires_grad}"


def _snap(
    packed: PackedMeshes,
    face_normals: Tensor,
    alpha: float | Tensor,
    tolerance: float | None,
    max_iterations: int,
    weld: bool,
) -> Tensor:
    verts, faces, vert_offsets, face_offsets = packed
    face_normals = as_float("face_normals", face_normals, (faces.shape[0], 3))
    check_same_device(verts=verts, face_normals=face_normals)
    _check_stopping(tolerance, max_iterations)
    weights = _one_alpha_each(alpha, len(vert_offsets) - 1, verts)
    tolerance = _DEFAULT_TOLERANCES[verts.dtype] if tolerance is None else tolerance
    refuse_tangents("snapping", verts, face_normals, weights)
    if weld:
        representatives, faces = find_coincident_vertices(verts.detach(), *packed[1:])
    system = face_normals, weights, faces, vert_offsets, face_offsets
    # The backward pass needs the unrounded result: α magnifies float32's error far from the origin.
    original = verts.double()
    snapped = snap_solve(original, *system, tolerance, max_iterations)
    if weld and _may_have_copies(representatives):
        offsets = original - original.index_select(0, representatives)
        snapped = snapped.index_select(0, representatives) + offsets
    return snapped.to(verts.dtype)


def _may_have_copies(representatives: Tensor) -> bool:
    """Always True on a GPU or under tracing, where reading the values would synchronize."""
    if not representatives.is_cpu or torch.compiler.is_compiling():
        return True
    # No representative exceeds its vertex's index, so only the identity has this sum.
    count = len(representatives)
    return int(representatives.sum()) < count * (count - 1) // 2


def _one_alpha_each(alpha: float | Tensor, batch: int, like: Tensor) -> Tensor:
    if not isinstance(alpha, Tensor):
        if not isinstance(alpha, Real):
            raise TypeError(f"alpha must be a number or a tensor, got {type(alpha).__name__}")
        return like.new_ones(batch, dtype=torch.float64) * alpha
    if alpha.is_complex():
        raise TypeError(f"alpha must have a real type, got {alpha.dtype}")
    if alpha.ndim > 1 or alpha.numel() not in (1, batch):
        raise ValueError(f"alpha must be one value or {batch}, got shape {tuple(alpha.shape)}")
    if alpha.ndim:
        check_same_device(verts=like, alpha=alpha)
    # As in PyTorch's own arithmetic, a scalar may stay on the CPU.
    dtype = torch.promote_types(alpha.dtype, torch.float32)
    return alpha.to(like.device, dtype).expand(batch)


def _check_stopping(tolerance: float | None, max_iterations: int) -> None:
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 < tolerance < 1):
        raise ValueError(f"tolerance must lie between 0 and 1, got {tolerance!r}")
    as_count("max_iterations", max_iterations, 1_000_000)
