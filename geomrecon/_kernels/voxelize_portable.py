"""Voxelizing in PyTorch, on any device: separating axes, then labels spread between cells."""

from collections.abc import Iterator

import torch
from torch import Tensor

from geomrecon._kernels.ragged import count_off
from geomrecon._kernels.voxelize import PROBE, SKIN_PER_OPENING, TOLERANCE, WALLED_AXES, Window

_PAIRS_AT_ONCE = 1 << 18


def voxelize(windows: list[Window], fill: bool) -> None:
    for verts, faces, cells in windows:
        corners = verts.T[faces]
        shape = [size + 2 for size in cells.shape]
        crossed, winding = _crossings(corners, shape)
        touched, lying = _contacts(corners, shape)
        changes = _below(winding) != winding
        exact = not touched.any() and torch.equal(changes, crossed) and torch.equal(changes, lying)
        inside = winding != 0 if exact else _inside(crossed, _capped(verts.T, faces, crossed))
        occupied = touched | _beside_walls(lying, touched | inside)
        if fill:
            empty = ~(occupied | inside)
            occupied = inside if exact else _label(empty, torch.zeros_like(crossed)) != 1
        cells.copy_(occupied[1:-1, 1:-1, 1:-1])


def _below(grid: Tensor) -> Tensor:
    """(3, D, H, W): each cell's lower neighbour on each axis. Padding wraps onto padding."""
    return torch.stack([grid.roll(1, axis) for axis in range(3)])


def _columns(first: Tensor, last: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Each whole point of (F, 2) rectangles, as its rectangle's index and itself, in chunks."""
    sides = (last - first + 1).clamp(min=0).long()
    for face, place in count_off(sides.prod(1), _PAIRS_AT_ONCE):
        width = sides[face, 1]
        yield face, first[face] + torch.stack([place // width, place % width], 1)


def _normals(corners: Tensor) -> Tensor:
    return torch.linalg.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])


def _crossings(corners: Tensor, shape: list[int]) -> tuple[Tensor, Tensor]:
    """Where faces cut the lines between probes, (3, D, H, W), and each probe's winding number."""
    corners = corners - corners.new_tensor(PROBE)
    crossed = corners.new_zeros(3, *shape, dtype=torch.bool)
    turns = corners.new_zeros(shape, dtype=torch.int32)
    for axis in range(3):
        order = [(axis + 1) % 3, (axis + 2) % 3, axis]
        flat, levels = corners[..., order[:2]], corners[..., axis]
        limit = corners.new_tensor(shape)[order[:2]] - 2
        first, last = flat.amin(1).ceil().clamp(min=1), flat.amax(1).floor().minimum(limit)
        for face, point in _columns(first, last):
            u, v = (flat[face] - point[:, None]).unbind(2)
            weights = u.roll(-1, 1) * v.roll(1, 1) - u.roll(1, 1) * v.roll(-1, 1)
            area = weights.sum(1)
            hit = (weights * area[:, None] >= 0).all(1) & (area != 0)
            level = ((weights * levels[face]).sum(1) / area)[hit].ceil().clamp(1, shape[axis] - 1)
            cell = (*point[hit].long().T, level.long())
            crossed[axis].permute(order)[cell] = True
            if axis == 2:
                turns.index_put_(cell, area[hit].sign().int(), accumulate=True)
    return crossed, turns.cumsum(2)


def _contacts(corners: Tensor, shape: list[int]) -> tuple[Tensor, Tensor]:
    """The cells that faces pass through, and the lower walls, (3, D, H, W), that they lie on."""
    sides = corners.new_tensor(shape)
    wall = (corners[:, 0] + 0.5).floor()
    lies = ((corners - wall[:, None]).abs() <= TOLERANCE).all(1) & (wall >= 1) & (wall < sides)
    needle = lies.sum(1, keepdim=True) > 1
    beside = wall + 0.5 - (needle & (2 * wall > sides)).double()
    corners = torch.where(lies[:, None], beside[:, None], corners)
    kind = torch.where(lies.sum(1) == 1, lies.long().argmax(1), 3)

    first = (corners.amin(1) - 1 + TOLERANCE).ceil().clamp(min=1)
    last = (corners.amax(1) - TOLERANCE).floor().minimum(sides - 2 + lies)
    found = corners.new_zeros(4, *shape, dtype=torch.bool)
    # Along the axis that it faces most, a face meets at most three cells of a column. One with no
    # area faces none, so each column is searched from end to end.
    normals = _normals(corners)
    facing = torch.where(normals.any(1), normals.abs().argmax(1), (last - first).argmin(1))
    for axis in range(3):
        order = [(axis + 1) % 3, (axis + 2) % 3, axis]
        chosen = facing == axis
        turned, normal, low, high = (
            part[chosen][..., order] for part in (corners, normals, first, last)
        )
        for face, point in _columns(low[:, :2], high[:, :2]):
            offset = ((point + 0.5 - turned[face, 0, :2]) * normal[face, :2]).sum(1)
            middle = (turned[face, 0, 2] - offset / normal[face, 2]).floor()
            level = torch.fmax(middle - 1, low[face, 2])
            top = torch.fmin(middle + 1, high[face, 2])
            cell = torch.cat([point, level[:, None]], 1)
            while (left := cell[:, 2] <= top).any():
                face, cell, top = face[left], cell[left], top[left]
                hit = _meets_cell(turned[face] - (cell[:, None] + 0.5), normal[face])
                index = (kind[chosen][face[hit]], *cell[hit].long().T)
                found.permute(0, *(each + 1 for each in order))[index] = True
                cell[:, 2] += 1
    return found[3], found[:3]


def _meets_cell(corners: Tensor, normals: Tensor) -> Tensor:
    """Whether faces meet the cell about the origin, given that their bounding boxes do."""
    half = 0.5 - TOLERANCE
    meets = (corners[:, 0] * normals).sum(1).abs() <= half * normals.abs().sum(1)
    edges = corners.roll(1, 1) - corners
    for u, v in ((0, 1), (1, 2), (2, 0)):
        along_u, along_v = edges[:, :, None, u], edges[:, :, None, v]
        shadow = along_u * corners[:, None, :, v] - along_v * corners[:, None, :, u]
        reach = half * (along_u.abs() + along_v.abs())
        meets &= ((shadow <= reach).any(2) & (shadow >= -reach).any(2)).all(1)
    return meets


def _label(member: Tensor, blocked: Tensor) -> Tensor:
    """Number each connected part of `member` by its first cell, from 1. The rest get 0."""
    # Start from runs along x.
    linked = member & _below(member) & ~blocked
    linked[2, :, :, 0] = False
    labels = (member & ~linked[2]).flatten().cumsum(0).view(member.shape) * member
    here, there = labels.expand(2, *labels.shape)[linked[:2]], _below(labels)[:2][linked[:2]]
    return _roots(here, there, int(labels.max()) + 1)[labels]


def _roots(here: Tensor, there: Tensor, count: int) -> Tensor:
    """For each of `count` nodes, the least one that the links join it to."""
    parents = torch.arange(count, device=here.device)
    while (apart := here != there).any():
        here, there = here[apart], there[apart]
        parents.scatter_reduce_(0, here.maximum(there), here.minimum(there), "amin")
        while not torch.equal(parents, parents[parents]):
            parents = parents[parents]
        here, there = parents[here], parents[there]
    return parents


def _capped(verts: Tensor, faces: Tensor, crossed: Tensor) -> Tensor:
    """`crossed`, with the crossings of a fan of faces from each small hole's rim to its middle."""
    count, others = len(verts), faces.roll(1, 1)
    keys = faces.minimum(others) * count + faces.maximum(others)
    edges, uses = keys[faces != others].unique(return_counts=True)
    starts, ends = edges[uses % 2 == 1] // count, edges[uses % 2 == 1] % count
    rims = _roots(starts, ends, count)[starts]
    sums = torch.zeros_like(verts).index_add_(0, rims, verts[starts] + verts[ends])
    middles = sums[rims] / (2 * rims.bincount()[rims, None])
    caps = torch.stack([verts[starts], verts[ends], middles], 1)
    areas = verts.new_zeros(count).index_add_(0, rims, _normals(caps).norm(dim=1) / 2)
    small = areas[rims] < int(crossed.any(0).sum()) / SKIN_PER_OPENING
    return crossed | _crossings(caps[small], list(crossed.shape[1:]))[0]


def _inside(crossed: Tensor, capped: Tensor) -> Tensor:
    """The cells whose probes lie inside the mesh."""
    walled = torch.zeros_like(crossed[0], dtype=torch.uint8)
    for axis in range(3):
        before = crossed[axis].cumsum(axis, dtype=torch.int16)
        walled += (before > 0) & (before < before.amax(axis, keepdim=True))
    inside = torch.zeros_like(crossed[0])
    if not torch.equal(capped, crossed):
        inside = _sealed_pockets(_label(~inside, capped) - 1, crossed, inside)
    for least in WALLED_AXES:
        air = _label(walled < least, crossed) == 1
        inside |= _sealed_pockets(_label(~(air | inside), crossed), crossed, inside)
    return inside


def _sealed_pockets(pockets: Tensor, crossed: Tensor, inside: Tensor) -> Tensor:
    """The pockets with small openings, net of those to the cells already `inside`. Air is 0."""
    border = pockets != _below(pockets)
    here, there = pockets.expand_as(border)[border], _below(pockets)[border]
    to_solid = (inside | _below(inside))[border]
    opening = torch.where(to_solid, SKIN_PER_OPENING, -SKIN_PER_OPENING)
    gain = torch.where(crossed[border], (here.minimum(there) == 0) & ~to_solid, opening)
    balance = pockets.new_zeros(int(pockets.max()) + 1)
    balance.index_add_(0, here, gain).index_add_(0, there, gain)
    return (pockets > 0) & (balance >= 0)[pockets]


def _beside_walls(lying: Tensor, solid: Tensor) -> Tensor:
    """One cell for each wall in `lying`: the solid one, or else the one nearer the middle."""
    chosen = torch.zeros_like(solid)
    for axis, size in enumerate(solid.shape):
        place = torch.arange(size, device=solid.device).view(-1, *[1] * (2 - axis))
        upper = torch.where(solid == solid.roll(1, axis), 2 * place <= size, solid)
        chosen |= (lying[axis] & upper) | (lying[axis] & ~upper).roll(-1, axis)
    return chosen
