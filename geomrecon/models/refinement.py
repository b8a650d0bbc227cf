"""One stage of Mesh R-CNN's refinement: read the image at each vertex, mix, and move it."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention

from geomrecon._pytorch3d import Meshes
from geomrecon.geometry.meshes import pack_verts, with_verts
from geomrecon.ops import VertexGraph, sample_at_vertices

_KEYS = 128
_HEAD_WIDTH = 32


class GraphConvolution(nn.Module):
    """PyTorch3D's undirected `GraphConv`, with the same weights, on a `VertexGraph`."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.w0, self.w1 = nn.Linear(before, after), nn.Linear(before, after)
        for layer in (self.w0, self.w1):
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.zeros_(layer.bias)

    def forward(self, features: Tensor, graph: VertexGraph) -> Tensor:
        return self.w0(features) + graph.sum_neighbours(self.w1(features))


class MeshAttention(nn.Module):
    """A residual self-attention block within each mesh.

    Every vertex attends to 128 of its mesh's vertices, evenly spread through their order, so the
    cost is linear in the mesh's size.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.heads = math.gcd(channels, max(channels // _HEAD_WIDTH, 1))
        self.norm = nn.LayerNorm(channels)
        self.query, self.key, self.value, self.output = (
            nn.Linear(channels, channels) for _ in range(4)
        )
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, features: Tensor, graph: VertexGraph) -> Tensor:
        starts, counts = graph.offsets[:-1, None], graph.offsets.diff()[:, None]
        longest, device = _rounded_up(max(counts[:, 0].tolist(), default=0)), features.device
        normalised = self.norm(features)
        chosen = normalised[starts + torch.arange(_KEYS, device=device) * counts // _KEYS]
        # Each mesh's queries are padded with the rows that follow it.
        places = torch.arange(longest, device=device)
        rows = (starts + places).clamp_max(len(features) - 1)
        queries = self.query(normalised).index_select(0, rows.flatten()).unflatten(0, rows.shape)
        parts = queries, self.key(chosen), self.value(chosen)
        mixed = scaled_dot_product_attention(
            *(part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        )
        real = (places < counts).flatten().nonzero()[:, 0]
        real = pad(real, (0, len(features) - len(real)))
        return features + self.output(
            mixed.transpose(1, 2).flatten(2).flatten(0, 1).index_select(0, real)
        )


class RefinementStage(nn.Module):
    """Moves the vertices of meshes in the RoI frame by at most one unit along each axis.

    Args:
        in_channels: Of the RoI's feature maps.
        channels: Of each vertex.
        depth: How many graph convolutions.
        first: Whether no earlier stage hands on its vertex features.
        attention: Whether `MeshAttention` follows the first graph convolution.
    """

    def __init__(
        self, in_channels: int, channels: int, depth: int, first: bool, attention: bool
    ) -> None:
        super().__init__()
        self.bottleneck = nn.Conv2d(in_channels, channels, 1)
        widths = [channels if first else 2 * channels] + [channels] * (depth - 1)
        self.convolutions = nn.ModuleList(GraphConvolution(width + 3, channels) for width in widths)
        self.attention = MeshAttention(channels) if attention else None
        self.offset = nn.Linear(channels + 3, 3)
        nn.init.zeros_(self.offset.weight)
        nn.init.zeros_(self.offset.bias)

    def forward(
        self, maps: Tensor, meshes: Meshes, graph: VertexGraph, earlier: Tensor | None
    ) -> tuple[Meshes, Tensor]:
        """The moved meshes, and (V, channels) features for the next stage."""
        verts = pack_verts(meshes)[0]
        # The bottleneck is linear, so it may come before the sampling, where there are fewer rows.
        narrow = self.bottleneck(maps)
        spare = (0, 0, 0, _rounded_up(len(verts)) - len(verts))
        features = pad(sample_at_vertices(narrow, meshes).to(narrow.dtype), spare).relu()
        places = pad(verts.to(narrow.dtype), spare)
        earlier = None if earlier is None else pad(earlier, spare)
        inputs = [features] if earlier is None else [earlier, features]
        for number, convolution in enumerate(self.convolutions):
            features = convolution(torch.cat([*inputs, places], 1), graph).relu_()
            if number == 0 and self.attention is not None:
                features = self.attention(features, graph)
            inputs = [features]
        offsets = self.offset(torch.cat([features, places], 1))[: len(verts)].to(verts.dtype).tanh()
        return with_verts(meshes, verts + offsets), features[: len(verts)]


def _rounded_up(count: int) -> int:
    """To one of a few sizes, since the CPU compiles its bfloat16 product anew for each."""
    step = 1 << max(count.bit_length() - 5, 0)
    return -(-count // step) * step
