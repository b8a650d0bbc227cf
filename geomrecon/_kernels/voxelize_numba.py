"""Voxelizing on the CPU: scan each face once, then label the space between the faces."""

import math

import numpy as np

from geomrecon._kernels.cpu import Array, array, inline, jit, run_tasks, thread_count
from geomrecon._kernels.interrupts import (
    InterruptFlag,
    create_interrupt_flag,
    poll_signals,
    raise_if_interrupted,
)
from geomrecon._kernels.voxelize import (
    CROSSED,
    LYING,
    PROBE,
    SKIN_PER_OPENING,
    TOLERANCE,
    TOUCHED,
    WALLED_AXES,
    Window,
)

Triple = tuple[float, float, float]


def voxelize(windows: list[Window], fill: bool) -> None:
    interrupt = create_interrupt_flag()

    def run(task: tuple[Array, Array, Array]) -> None:
        verts, faces, cells = task
        flags = np.zeros([size + 2 for size in cells.shape], np.uint8)
        turns = np.zeros(flags.shape, np.int8)
        _scan_faces(verts, faces, flags, turns, True, interrupt)
        raise_if_interrupted(interrupt)
        exact = _count_windings(flags, turns)
        if exact:
            inside = turns != 0
        else:
            inside = _inside(flags, _capped(verts, faces, flags, interrupt), interrupt)
        raise_if_interrupted(interrupt)
        occupied = _surface(flags, inside)
        if fill:
            occupied = inside if exact else ~_reaches_padding(~(occupied | inside), flags, 0)
        cells[...] = occupied[1:-1, 1:-1, 1:-1]

    tasks = [(array(verts), array(faces), cells.numpy()) for verts, faces, cells in windows]
    run_tasks(run, tasks, thread_count(2e-4 * len(tasks)), interrupt)


@jit
def _scan_faces(
    verts: Array, faces: Array, flags: Array, turns: Array, touch: bool, interrupt: InterruptFlag
) -> None:
    """Set `flags` (only CROSSED without `touch`). Sum in `turns` the signs of crossings on x."""
    depth, height, width = flags.shape
    sizes, steps = (depth - 2, height - 2, width - 2), (height * width, width, 1)
    cells, signs = flags.reshape(-1), turns.reshape(-1)
    work = 0
    for face in range(len(faces)):
        z, y, x = _corners(verts, faces[face, 0], faces[face, 1], faces[face, 2])
        _cross(y, x, z, 1, 2, 0, sizes, steps, cells, signs)
        _cross(x, z, y, 2, 0, 1, sizes, steps, cells, signs)
        _cross(z, y, x, 0, 1, 2, sizes, steps, cells, signs)
        if touch:
            _touch(z, y, x, sizes, steps, cells)
        # A face covers at most the square of its extent in cells, from each of three directions.
        extent = int(min(max(max(z) - min(z), max(y) - min(y), max(x) - min(x)), max(sizes))) + 4
        work = poll_signals(interrupt, work + 3 * extent * extent)
        if work < 0:
            return


@inline
def _corners(verts: Array, a: int, b: int, c: int) -> tuple[Triple, Triple, Triple]:
    return (
        (verts[0, a], verts[0, b], verts[0, c]),
        (verts[1, a], verts[1, b], verts[1, c]),
        (verts[2, a], verts[2, b], verts[2, c]),
    )


@inline
def _area(u: Triple, v: Triple) -> float:
    """Twice the signed area of a projected face, which is its normal along the third axis."""
    return (u[1] - u[0]) * (v[2] - v[0]) - (u[2] - u[0]) * (v[1] - v[0])


@inline
def _extent(u: Triple, v: Triple, start: float, stop: float) -> tuple[float, float]:
    """The least and most v of the part of a face with u from `start` to `stop`."""
    low, high = math.inf, -math.inf
    for u0, v0, u1, v1 in (
        (u[0], v[0], u[1], v[1]),
        (u[1], v[1], u[2], v[2]),
        (u[2], v[2], u[0], v[0]),
    ):
        if u0 > u1:  # both faces of an edge must round alike, or a probe could slip between them
            u0, v0, u1, v1 = u1, v1, u0, v0
        if u1 >= start and u0 <= stop:
            slope = (v1 - v0) / (u1 - u0)
            first = v0 + (start - u0) * slope if u0 < start else v0
            last = v0 + (stop - u0) * slope if u1 > stop else v1
            low, high = min(low, first, last), max(high, first, last)
    return low, high


@inline
def _between(low: float, high: float, size: int) -> tuple[int, int]:
    """The range of the whole numbers from `low` to `high` that are also from 1 to `size`."""
    # Comparisons in this form send NaN to an empty range.
    first = max(low, 1.0) if low <= size else size + 1.0
    last = min(high, float(size)) if high >= 1 else 0.0
    return math.ceil(first), int(last) + 1


@inline
def _cells(low: float, high: float, size: int) -> tuple[int, int]:
    """The range of the cells that an interval enters."""
    return _between(low - 1 + TOLERANCE, high - TOLERANCE, size)


@inline
def _cross(
    u: Triple,
    v: Triple,
    w: Triple,
    u_axis: int,
    v_axis: int,
    w_axis: int,
    sizes: tuple[int, ...],
    steps: tuple[int, ...],
    cells: Array,
    signs: Array,
) -> None:
    """Flag where a face cuts the lines of probes that run along w."""
    start, stop = _between(min(u) - PROBE[u_axis], max(u) - PROBE[u_axis], sizes[u_axis])
    first, last = _between(min(v) - PROBE[v_axis], max(v) - PROBE[v_axis], sizes[v_axis])
    area = _area(u, v)
    if (start >= stop) | (first >= last) | (area == 0):
        return
    along_u, along_v = -_area(v, w) / area, -_area(w, u) / area
    for i in range(start, stop):
        row = i + PROBE[u_axis]
        low, high = _extent(u, v, row, row)
        first, last = _between(low - PROBE[v_axis], high - PROBE[v_axis], sizes[v_axis])
        for j in range(first, last):
            level = w[0] + along_u * (row - u[0]) + along_v * (j + PROBE[v_axis] - v[0])
            level = min(max(level, min(w)), max(w)) - PROBE[w_axis]
            k, _ = _between(level, level, sizes[w_axis])
            cell = i * steps[u_axis] + j * steps[v_axis] + k * steps[w_axis]
            cells[cell] |= CROSSED << w_axis
            if w_axis == 2:
                signs[cell] += 1 if area > 0 else -1


@inline
def _wall(u: Triple) -> float:
    """The wall between cells that a face lies on, or -1."""
    wall = np.floor(u[0] + 0.5)
    return wall if max(u) - wall <= TOLERANCE and wall - min(u) <= TOLERANCE else -1.0


@inline
def _beside(u: Triple, wall: float, size: int, inward: bool) -> Triple:
    """Move a face off its wall: to the cell above, or to the one nearer the window's middle."""
    if not 1 <= wall <= size + 1:
        return u
    middle = wall - 0.5 if inward and 2 * wall > size + 2 else wall + 0.5
    return middle, middle, middle


@inline
def _touch(
    z: Triple, y: Triple, x: Triple, sizes: tuple[int, ...], steps: tuple[int, ...], cells: Array
) -> None:
    """Flag the cells that a face passes through, or the walls that it lies on."""
    depth, height, width = sizes
    flag = TOUCHED
    wall_z, wall_y, wall_x = _wall(z), _wall(y), _wall(x)
    on_z, on_y, on_x = (
        int(1 <= wall_z <= depth + 1),
        int(1 <= wall_y <= height + 1),
        int(1 <= wall_x <= width + 1),
    )
    if on_z + on_y + on_x:
        needle = on_z + on_y + on_x > 1
        z = _beside(z, wall_z, depth, needle)
        y = _beside(y, wall_y, height, needle)
        x = _beside(x, wall_x, width, needle)
        flag = TOUCHED if needle else LYING << (on_y + 2 * on_x)
        depth, height, width = depth + on_z, height + on_y, width + on_x

    start, stop = _cells(min(z), max(z), depth)
    top, bottom = _cells(min(y), max(y), height)
    left, right = _cells(min(x), max(x), width)
    if _within(z, start) + _within(y, top) + _within(x, left) >= 2:  # most faces of a fine mesh
        for i in range(start, stop):
            for j in range(top, bottom):
                for k in range(left, right):
                    cells[i * steps[0] + j * steps[1] + k] |= flag
        return

    # A face meets a cell if its three projections do and its plane does. Each bounds x in a row.
    normal_z, normal_y, normal_x = _area(y, x), _area(x, z), _area(z, y)
    reach = (0.5 - TOLERANCE) * (abs(normal_z) + abs(normal_y))
    for i in range(start, stop):
        low, high = _extent(z, y, i + TOLERANCE, i + 1 - TOLERANCE)
        top, bottom = _cells(low, high, height)
        slab_low, slab_high = _extent(z, x, i + TOLERANCE, i + 1 - TOLERANCE)
        for j in range(top, bottom):
            low, high = _extent(y, x, j + TOLERANCE, j + 1 - TOLERANCE)
            low, high = max(low, slab_low), min(high, slab_high)
            if normal_x != 0:
                offset = normal_z * (i + 0.5 - z[0]) + normal_y * (j + 0.5 - y[0])
                middle, spread = x[0] - offset / normal_x, reach / abs(normal_x)
                low, high = max(low, middle - spread), min(high, middle + spread)
            left, right = _cells(low, high, width)
            for k in range(left, right):
                cells[i * steps[0] + j * steps[1] + k] |= flag


@inline
def _within(u: Triple, cell: int) -> bool:
    return min(u) >= cell + TOLERANCE and max(u) <= cell + 1 - TOLERANCE


@jit
def _count_windings(flags: Array, turns: Array) -> bool:
    """Sum `turns` in place. True for a closed, consistently wound mesh made of cell walls."""
    depth, height, width = flags.shape
    for i in range(1, depth):
        for j in range(1, height):
            for k in range(1, width):
                winding = np.int8(turns[i, j, k] + turns[i, j, k - 1])
                turns[i, j, k] = winding
                changes = (
                    (winding != turns[i - 1, j, k])
                    + 2 * (winding != turns[i, j - 1, k])
                    + 4 * (winding != turns[i, j, k - 1])
                )
                if flags[i, j, k] != changes * (CROSSED + LYING):
                    return False
    return True


def _capped(verts: Array, faces: Array, flags: Array, interrupt: InterruptFlag) -> Array:
    """`flags`, with the crossings of a cap on each small hole."""
    edges, uses = np.unique(_edges_near_rims(faces, verts.shape[1]), return_counts=True)
    largest = np.count_nonzero(flags & (7 * CROSSED)) / SKIN_PER_OPENING
    capped = flags.copy()
    caps = _caps(verts, *np.divmod(edges[uses % 2 == 1], verts.shape[1]), largest)
    _scan_faces(*caps, capped, np.zeros(flags.shape, np.int8), False, interrupt)
    raise_if_interrupted(interrupt)
    return capped


@jit
def _edges_near_rims(faces: Array, count: int) -> Array:
    """Each use of an edge between two rim vertices, as low · `count` + high."""
    # Away from a rim each neighbour comes up an even number of times, so its hash cancels.
    unpaired = np.zeros(count, np.int64)
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        hash_a, hash_b, hash_c = _hash(a), _hash(b), _hash(c)
        unpaired[a] ^= hash_b ^ hash_c
        unpaired[b] ^= hash_c ^ hash_a
        unpaired[c] ^= hash_a ^ hash_b
    edges, found = np.empty(faces.size, np.int64), 0
    for face in range(len(faces)):
        for corner in range(3):
            a, b = faces[face, corner], faces[face, corner - 1]
            if unpaired[a] and unpaired[b] and a != b:
                edges[found] = min(a, b) * count + max(a, b)
                found += 1
    return edges[:found]


@inline
def _hash(index: int) -> int:
    mixed = (index + 1) * 0x5851F42D4C957F2D
    return (mixed ^ (mixed >> 29)) * 0x2545F4914F6CDD1D


@jit
def _caps(verts: Array, starts: Array, ends: Array, largest: float) -> tuple[Array, Array]:
    """A fan of faces from each rim to its middle, where its area is below `largest`."""
    count = len(starts)
    rims = np.arange(verts.shape[1] if count else 0)
    for edge in range(count):
        _unite(rims, starts[edge], ends[edge])
    sums, sizes, areas = np.zeros((3, len(rims))), np.zeros(len(rims)), np.zeros(len(rims))
    for edge in range(count):
        rim = _root(rims, starts[edge])
        sizes[rim] += 2
        for axis in range(3):
            sums[axis, rim] += verts[axis, starts[edge]] + verts[axis, ends[edge]]
    corners = np.empty((3, 3 * count))
    for edge in range(count):
        rim, at = _root(rims, starts[edge]), 3 * edge
        for axis in range(3):
            corners[axis, at] = verts[axis, starts[edge]]
            corners[axis, at + 1] = verts[axis, ends[edge]]
            corners[axis, at + 2] = sums[axis, rim] / sizes[rim]
        z, y, x = _corners(corners, at, at + 1, at + 2)
        areas[rim] += math.sqrt(_area(y, x) ** 2 + _area(x, z) ** 2 + _area(z, y) ** 2) / 2
    faces, found = np.empty((count, 3), np.int64), 0
    for edge in range(count):
        if areas[_root(rims, starts[edge])] < largest:
            for corner in range(3):
                faces[found, corner] = 3 * edge + corner
            found += 1
    return corners, faces[:found]


def _inside(flags: Array, capped: Array, interrupt: InterruptFlag) -> Array:
    """The cells whose probes lie inside the mesh."""
    walled, inside = _walled_axes(flags), np.zeros(flags.shape, np.bool_)
    if not np.array_equal(capped, flags):
        parts, count = _label(~inside, capped, CROSSED)
        parts -= 1
        inside = _sealed_pockets(parts, count, flags, inside)
    for least in WALLED_AXES:
        raise_if_interrupted(interrupt)
        if ((walled >= least) & ~inside).any():
            air = _reaches_padding(walled < least, flags, CROSSED)
            raise_if_interrupted(interrupt)
            inside |= _sealed_pockets(*_label(~(air | inside), flags, CROSSED), flags, inside)
    return inside


@jit
def _walled_axes(flags: Array) -> Array:
    """Along how many axes each cell has faces on both sides."""
    depth, height, width = flags.shape
    # The crossings before each cell, and then those after it. Loops over x vectorize.
    before = flags & np.uint8(7 * CROSSED)
    for i in range(1, depth):
        for j in range(1, height):
            row, front, above = before[i, j], before[i - 1, j], before[i, j - 1]
            for k in range(width):
                row[k] |= (front[k] & 1) | (above[k] & 2)
    walled = np.zeros(flags.shape, np.uint8)
    behind = np.zeros((height, width), np.uint8)
    for i in range(depth - 2, 0, -1):
        below = np.zeros(width, np.uint8)
        for j in range(height - 2, 0, -1):
            first, last = 0, width - 1
            while first < width and not flags[i, j, first] & 4:
                first += 1
            while last > first and not flags[i, j, last] & 4:
                last -= 1
            row, after, result = before[i, j], behind[j], walled[i, j]
            next_slab, next_row = flags[i + 1, j], flags[i, j + 1]
            for k in range(width):
                after[k] |= next_slab[k] & 1
                below[k] |= next_row[k] & 2
                both = row[k] & (after[k] | below[k])
                result[k] = (both & 1) + (both >> 1) + ((k >= first) & (k < last))
    return walled


@inline
def _root(parents: Array, label: int) -> int:
    while parents[label] != label:
        parents[label] = parents[parents[label]]
        label = parents[label]
    return label


@inline
def _unite(parents: Array, first: int, second: int) -> None:
    ours, theirs = _root(parents, first), _root(parents, second)
    parents[max(ours, theirs)] = min(ours, theirs)


@jit
def _label(member: Array, flags: Array, barrier: int) -> tuple[Array, int]:
    """Number the connected parts of `member` from 1. The rest get 0. Also gives a bound."""
    depth, height, width = flags.shape
    labels = np.empty(flags.shape, np.uint32)
    parents = np.empty(flags.size + 1, np.uint32)
    parents[0] = count = 0
    for i in range(depth):
        for j in range(height):
            previous = 0
            for k in range(width):
                starts = (previous == 0) | (flags[i, j, k] & (barrier << 2) != 0)
                if member[i, j, k] & starts:
                    count += 1
                    parents[count] = count
                labels[i, j, k] = previous = count if member[i, j, k] else 0
            if j:
                _join(parents, labels[i, j], labels[i, j - 1], flags[i, j], barrier << 1)
            if i:
                _join(parents, labels[i, j], labels[i - 1, j], flags[i, j], barrier)
    for label in range(count + 1):
        parents[label] = parents[parents[label]]
    cells = labels.reshape(-1)
    for cell in range(len(cells)):
        cells[cell] = parents[cells[cell]]
    return labels, count + 1


@inline
def _join(parents: Array, row: Array, neighbour: Array, flags: Array, barrier: int) -> None:
    """Unite the runs of two rows wherever no barrier lies between them."""
    last_here = last_there = np.uint32(0)
    for k in range(len(row)):
        here, there = row[k], neighbour[k]
        is_new = (here != last_here) | (there != last_there)
        if is_new & (here != 0) & (there != 0) & (flags[k] & barrier == 0):
            _unite(parents, here, there)
            last_here, last_there = here, there


def _reaches_padding(member: Array, flags: Array, barrier: int) -> Array:
    return _label(member, flags, barrier)[0] == 1


@jit
def _sealed_pockets(pockets: Array, count: int, flags: Array, inside: Array) -> Array:
    """The pockets with small openings, net of those to the cells already `inside`. Air is 0."""
    _, height, width = flags.shape
    labels, cells, solid = pockets.reshape(-1), flags.reshape(-1), inside.reshape(-1)
    balance = np.zeros(count, np.int64)
    for axis, step in enumerate((height * width, width, 1)):
        uppers = labels[step:]
        for lower in range(len(uppers)):
            here, there = uppers[lower], labels[lower]
            if here != there:
                cell = lower + step
                to_solid = solid[cell] or solid[lower]
                if cells[cell] & (CROSSED << axis):
                    gain = int((here == 0 or there == 0) and not to_solid)
                else:
                    gain = SKIN_PER_OPENING if to_solid else -SKIN_PER_OPENING
                balance[here] += gain
                balance[there] += gain
    balance[0] = -1
    sealed = np.empty(len(cells), np.bool_)
    for cell in range(len(cells)):
        sealed[cell] = balance[labels[cell]] >= 0
    return sealed.reshape(flags.shape)


@jit
def _surface(flags: Array, inside: Array) -> Array:
    """The touched cells, and one of the two cells at each wall that a face lies on."""
    _, height, width = flags.shape
    cells, solid = flags.reshape(-1), inside.reshape(-1)
    surface = cells >= TOUCHED
    for cell in range(len(cells)):
        if not cells[cell] & (7 * LYING):
            continue
        for axis, step in enumerate((height * width, width, 1)):
            if cells[cell] & (LYING << axis):
                upper = solid[cell] or cells[cell] >= TOUCHED
                if upper == (solid[cell - step] or cells[cell - step] >= TOUCHED):
                    upper = 2 * (cell // step % flags.shape[axis]) <= flags.shape[axis]
                surface[cell if upper else cell - step] = True
    return surface.reshape(flags.shape)
