"""Rotations as a class and a small correction, for heads that classify."""

import torch
from torch import Tensor, nn

from geomrecon._checks import as_count, as_float, check_same_device, check_tensor, common_batch
from geomrecon.geometry.affine import expand_batch, matmul

_MAX_BINS = 4096
_MAX_ROUNDS = 100


class RotationBins(nn.Module):
    """Bin centres, kept in `state_dict`. A rotation is its bin's centre times a residual.

    The choice of bin has no gradient; the residual, a rotation vector in radians, has one.

    Args:
        centres: (N, 4) quaternions, wxyz.

    Example:
        >>> generator = torch.Generator().manual_seed(0)
        >>> rotations = torch.randn(500, 4, generator=generator)
        >>> bins = RotationBins.fit(rotations, generator=generator)
        >>> index, residual = bins.encode(rotations)
        >>> len(bins), bins.decode(index, residual).shape
        (24, torch.Size([500, 4]))
    """

    centres: Tensor

    def __init__(self, centres: Tensor) -> None:
        super().__init__()
        self.register_buffer("centres", _usable_rotations("centres", centres))

    @classmethod
    def fit(
        cls, rotations: Tensor, num_bins: int = 24, *, generator: torch.Generator | None = None
    ) -> "RotationBins":
        """Cluster (M, 4) quaternions by k-means, with q and −q as the same rotation.

        With fewer distinct rotations than bins, some bins repeat.
        """
        num_bins = as_count("num_bins", num_bins, _MAX_BINS)
        given = _usable_rotations("rotations", rotations)
        points = given.double().to(generator.device if generator else given.device)
        centres = _spread_out_seeds(points, num_bins, generator)
        outer = (points[:, :, None] * points[:, None]).flatten(1)
        for _ in range(_MAX_ROUNDS):
            nearest = _nearest(points, centres)
            scatter = outer.new_zeros(num_bins, 16).index_add_(0, nearest, outer).view(-1, 4, 4)
            # The leading eigenvector is a mean that ignores each member's sign.
            means = torch.linalg.eigh(scatter).eigenvectors[..., -1]
            previous, centres = (
                centres,
                torch.where(scatter.flatten(1).any(1, True), means, centres),
            )
            if torch.equal(previous, centres):
                break
        return cls(torch.where(centres[:, :1] < 0, -centres, centres).to(given))

    def encode(self, rotations: Tensor) -> tuple[Tensor, Tensor]:
        """(B, 4) quaternions to the nearest bin, (B,), and the residual, (B, 3)."""
        from pytorch3d import transforms

        rotations = as_float("rotations", rotations, ("B", 4))
        check_same_device(rotations=rotations, bins=self.centres)
        rotations = rotations / rotations.norm(dim=1, keepdim=True)
        centres = self.centres.to(rotations.dtype)
        index = _nearest(rotations.detach(), centres)
        undo_centre = centres[index] * centres.new_tensor([1, -1, -1, -1])
        residual = transforms.quaternion_multiply(undo_centre, rotations)
        return index, transforms.quaternion_to_axis_angle(residual)

    def decode(self, index: Tensor, residual: Tensor | None = None) -> Tensor:
        """Bins, (B,), and optional residuals, (B, 3), to (B, 4) unit quaternions."""
        from pytorch3d import transforms

        check_tensor("index", index, ("B",), "integer")
        check_same_device(index=index, bins=self.centres)
        if ((index < 0) | (index >= len(self))).any():
            found = f"{int(index.min())} to {int(index.max())}"
            raise ValueError(f"index must be between 0 and {len(self) - 1}, got {found}")
        centres = as_float("centres", self.centres, ("N", 4))[index.long()]
        if residual is None:
            return centres
        residual = as_float("residual", residual, ("B", 3))
        centres = expand_batch(
            centres.to(residual.dtype), common_batch(index=index, residual=residual)
        )
        return transforms.quaternion_raw_multiply(
            centres, transforms.axis_angle_to_quaternion(residual)
        )

    def __len__(self) -> int:
        return len(self.centres)


def _usable_rotations(name: str, quaternions: Tensor) -> Tensor:
    quaternions = as_float(name, quaternions, ("N", 4)).detach()
    quaternions = quaternions / quaternions.norm(dim=1, keepdim=True)
    if not len(quaternions) or not quaternions.isfinite().all():
        raise ValueError(f"{name} must hold at least one quaternion, all finite and none zero")
    return quaternions


def _nearest(rotations: Tensor, centres: Tensor) -> Tensor:
    return matmul(rotations, centres.T).abs().argmax(1)


def _spread_out_seeds(points: Tensor, count: int, generator: torch.Generator | None) -> Tensor:
    """k-means++: each seed is drawn in proportion to its squared distance from the earlier ones."""
    weights = torch.ones_like(points[:, 0])
    seeds = []
    for _ in range(count):
        seeds.append(points[torch.multinomial(weights, 1, generator=generator)[0]])
        weights = torch.minimum(weights, (1 - (points @ seeds[-1]).square()).clamp_min(1e-30))
    return torch.stack(seeds)
