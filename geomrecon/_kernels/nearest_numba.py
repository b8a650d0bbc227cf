"""Nearest points by two k-d trees: each leaf of one walks the other as a packet of queries.

A node is cut at the middle of its tight box. That costs one pass, keeps boxes near cubic, and
sheds outliers at once. A node whose points coincide is a leaf, however many they are.

A speck inside a shell is about equally far from every box, so boxes alone would rule out nothing.
Its queries get a second bound, from each node's true distance to the speck's centre.
"""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from geomrecon._kernels import cpu, simd
from geomrecon._kernels.cpu import Array
from geomrecon._kernels.interrupts import InterruptFlag, create_interrupt_flag, poll_signals

_LEAF = 32  # Also the number of queries in a packet.
_BROKEN = -1  # In place of the node count of a set with a non-finite point.
_START, _END, _CHILDREN, _AXIS = range(4)
_SPECK = 0.5  # Queries are a speck if their box is at most this share of the other's.
_MARGIN = 1e-5
_BUILD_SECONDS, _SEARCH_SECONDS = 15e-9, 30e-9  # for each point
_WORK_PER_POINT, _WORK_PER_NODE = 20, 40  # in the units of `poll_signals`


class _Trees(NamedTuple):
    rows: Array  # (B, 4·P): x, y, z and original index of each point, in the order of the leaves
    boxes: Array  # (B, 8·N): low corner, the cut, high corner, unused
    nodes: Array  # (B, N, 4). The two children are neighbours; a leaf has 0 for them.
    sizes: Array  # (B,): nodes in use
    lengths: Array  # (B,): points in use


def find_nearest(
    first: Tensor,
    second: Tensor,
    first_lengths: Tensor,
    second_lengths: Tensor,
    results: tuple[Tensor, ...],
) -> None:
    sets = cpu.array(first), cpu.array(second)
    trees = _allocate(sets[0], first_lengths), _allocate(sets[1], second_lengths)
    outputs = [result.numpy() for result in results]
    batch = len(outputs[0])
    count = outputs[0].size + outputs[2].size
    interrupt = create_interrupt_flag()

    def build(task: tuple[int, int, int]) -> None:
        side, start, step = task
        _build_some(sets[side], *trees[side], start, step, interrupt)

    def search(task: tuple[int, int, int]) -> None:
        side, start, step = task
        found = outputs[2 * side : 2 * side + 2]
        _search_some(*trees[side], *trees[1 - side], *found, parts, start, step, interrupt)

    threads = cpu.thread_count(count * _BUILD_SECONDS)
    cpu.run_tasks(build, _tasks(len(first), len(second), threads), threads, interrupt)
    threads = cpu.thread_count(count * _SEARCH_SECONDS)
    parts = -(-threads // max(batch, 1))
    cpu.run_tasks(search, _tasks(batch * parts, batch * parts, threads), threads, interrupt)


def _tasks(first_jobs: int, second_jobs: int, threads: int) -> list[tuple[int, int, int]]:
    step = 1 if threads == 1 else 4 * threads
    jobs = enumerate((first_jobs, second_jobs))
    return [(side, start, step) for side, count in jobs for start in range(min(count, step))]


def _allocate(points: Array, lengths: Tensor) -> _Trees:
    batch, size = points.shape[:2]
    # Room for a leaf a point. About a twentieth of it is ever touched.
    return _Trees(
        np.empty((batch, 4 * size), points.dtype),
        np.empty((batch, 16 * size), points.dtype),
        np.empty((batch, 2 * size, 4), np.int32),
        np.empty(batch, np.int64),
        cpu.array(lengths),
    )


@cpu.jit
def _build_some(
    points: Array,
    rows: Array,
    boxes: Array,
    nodes: Array,
    sizes: Array,
    lengths: Array,
    start: int,
    step: int,
    interrupt: InterruptFlag,
) -> None:
    stack, work = np.empty(points.shape[1], np.int32), 0
    for item in range(start, len(points), step):
        sizes[item] = _build(
            points[item, : lengths[item]], rows[item], boxes[item], nodes[item], stack, interrupt
        )
        work = poll_signals(interrupt, work + _WORK_PER_POINT * lengths[item])
        if work < 0:
            return


@cpu.inline
def _build(
    points: Array, rows: Array, boxes: Array, nodes: Array, stack: Array, interrupt: InterruptFlag
) -> int:
    finite = True
    for point in range(len(points)):
        for axis in range(3):
            rows[4 * point + axis] = points[point, axis]
            finite &= abs(points[point, axis]) < np.inf
        rows[4 * point + 3] = point
    if not finite:
        return _BROKEN
    if len(points) == 0:
        return 0

    nodes[0, _START], nodes[0, _END] = 0, len(points)
    stack[0], waiting, size, work = 0, 1, 1, 0
    while waiting and work >= 0:
        waiting -= 1
        node = stack[waiting]
        start, end, box = nodes[node, _START], nodes[node, _END], 8 * node
        low = high = simd.load(rows, 4 * start, 4)
        for row in range(start + 1, end):
            value = simd.load(rows, 4 * row, 4)
            low, high = simd.minimum(low, value), simd.maximum(high, value)
        simd.store(boxes, box, low)
        simd.store(boxes, box + 4, high)
        extent = high - low
        axis = 1 if simd.lane(extent, 1) > simd.lane(extent, 0) else 0
        axis = 2 if simd.lane(extent, 2) > simd.lane(extent, axis) else axis
        nodes[node, _CHILDREN], nodes[node, _AXIS] = 0, axis
        if end - start <= _LEAF or simd.lane(extent, axis) == 0:
            continue
        boxes[box + 3] = 0.5 * boxes[box + axis] + 0.5 * boxes[box + 4 + axis]
        if not boxes[box + axis] < boxes[box + 3] <= boxes[box + 4 + axis]:  # neighbouring floats
            boxes[box + 3] = boxes[box + 4 + axis]
        middle = _partition(rows, start, end, axis, boxes[box + 3])
        nodes[node, _CHILDREN] = size
        nodes[size, _START], nodes[size, _END] = start, middle
        nodes[size + 1, _START], nodes[size + 1, _END] = middle, end
        stack[waiting], stack[waiting + 1] = size + 1, size
        waiting += 2
        size += 2
        work = poll_signals(interrupt, work + 2 * (end - start))
    return size


@cpu.inline
def _partition(rows: Array, start: int, end: int, axis: int, cut: float) -> int:
    """Move the rows below the cut to the front. Swapping every row avoids a branch."""
    middle = np.int64(start)
    for row in range(start, end):
        below = rows[np.uint64(4 * row + axis)] < cut
        value = simd.load(rows, 4 * row, 4)
        simd.store(rows, 4 * row, simd.load(rows, 4 * middle, 4))
        simd.store(rows, 4 * middle, value)
        middle += below
    return int(middle)


@cpu.jit
def _search_some(
    query_rows: Array,
    query_boxes: Array,
    query_nodes: Array,
    query_sizes: Array,
    query_lengths: Array,
    rows: Array,
    boxes: Array,
    nodes: Array,
    sizes: Array,
    _: Array,
    index: Array,
    squared: Array,
    parts: int,
    start: int,
    step: int,
    interrupt: InterruptFlag,
) -> None:
    """Do every `step`-th job. A job is one of the `parts` of one item's queries."""
    stack, work = np.empty(nodes.shape[1], np.int32), 0
    for job in range(start, len(index) * parts, step):
        item, part = divmod(job, parts)
        own, other = item % len(query_sizes), item % len(sizes)
        size, length = query_sizes[own], query_lengths[own]
        answered = size > 0 and sizes[other] > 0
        if part == 0:
            index[item, length * answered :] = -1
            squared[item, length * answered :] = 0
            if size == _BROKEN or sizes[other] == _BROKEN:
                squared[item, :length] = np.nan
        if not answered:
            continue
        queries, tree = query_rows[own], (rows[other], boxes[other], nodes[other])
        centre, reach = _reach(query_boxes[own], *tree, sizes[other])
        for node in range(size * part // parts, size * (part + 1) // parts):
            if query_nodes[own, node, _CHILDREN]:
                continue
            first, end = query_nodes[own, node, _START], query_nodes[own, node, _END]
            lanes = simd.cast(simd.minimum(simd.iota(_LEAF) + first, end - 1), np.int32)
            x, y, z, _ids = simd.gather_quads(queries, lanes * 4, 0)
            guide = queries[4 * first :]
            winner, best, visit_count = _search_packet(x, y, z, guide, centre, reach, *tree, stack)
            work = poll_signals(interrupt, work + _WORK_PER_NODE * visit_count + end - first)
            if work < 0:
                return
            for row in range(first, end):
                lane = min(row - first, _LEAF - 1)  # The points of a larger leaf coincide.
                query = np.uint32(queries[np.uint64(4 * row + 3)])
                index[item, query] = simd.lane(winner, lane)
                squared[item, query] = simd.lane(best, lane)


@cpu.inline
def _reach(around: Array, rows: Array, boxes: Array, nodes: Array, size: int) -> tuple[Any, Array]:
    """The centre of the box `around` and, for a speck, its squared distance to each node."""
    centre = around[:3] + (around[4:7] - around[:3]) / np.float32(2)
    x, y, z = simd.full(4, centre[0]), simd.full(4, centre[1]), simd.full(4, centre[2])
    is_speck = (around[4:7] - around[:3]).max() < _SPECK * (boxes[4:7] - boxes[:3]).max()
    reach = np.full(size * is_speck, np.inf, rows.dtype)
    for node in range(len(reach) - 1, -1, -1):  # Children come after their parent.
        children = nodes[node, _CHILDREN]
        if children:
            reach[node] = min(reach[children], reach[children + 1])
            continue
        for at in range(4 * nodes[node, _START], 4 * nodes[node, _END], 4):
            distance = _squared_length(x - rows[at], y - rows[at + 1], z - rows[at + 2])
            reach[node] = min(reach[node], simd.lane(distance, 0))
    return (centre[0], centre[1], centre[2]), reach


@cpu.inline
def _bound_by_reach(x: Any, y: Any, z: Any, centre: Any, reach: Any, box: Array) -> Any:
    """|q − p|² = |p|² + |q|² − 2 q·p, measured from the centre, with each term at its least."""
    x, y, z = x - centre[0], y - centre[1], z - centre[2]
    along = (
        simd.maximum(x * (box[0] - centre[0]), x * (box[4] - centre[0]))
        + simd.maximum(y * (box[1] - centre[1]), y * (box[5] - centre[1]))
        + simd.maximum(z * (box[2] - centre[2]), z * (box[6] - centre[2]))
    )
    # The margin covers the rounding where the terms cancel, as they do for a point near q.
    return _squared_length(x, y, z) * (1 - _MARGIN) - 2 * along + reach


@cpu.inline
def _search_packet(
    x: Any,
    y: Any,
    z: Any,
    guide: Array,
    centre: Any,
    reach: Array,
    rows: Array,
    boxes: Array,
    nodes: Array,
    stack: Array,
) -> tuple[Any, Any, int]:
    """Each lane's nearest point and squared distance, and the number of nodes visited.

    Nodes on `guide`'s side go first.
    """
    winner = simd.full(_LEAF, rows[3])
    best = _squared_length(x - rows[0], y - rows[1], z - rows[2])
    stack[0], waiting, visit_count = 0, 1, 0
    while waiting:
        waiting -= 1
        visit_count += 1
        node = np.uint32(stack[np.uint64(waiting)])
        box = np.uint32(8 * node)
        # Rounded exactly as a point's distance is, so that it never exceeds one.
        bound = _squared_length(
            x - simd.minimum(simd.maximum(x, boxes[box]), boxes[box + 4]),
            y - simd.minimum(simd.maximum(y, boxes[box + 1]), boxes[box + 5]),
            z - simd.minimum(simd.maximum(z, boxes[box + 2]), boxes[box + 6]),
        )
        if len(reach):
            bound = simd.maximum(_bound_by_reach(x, y, z, centre, reach[node], boxes[box:]), bound)
        if not simd.any_lane(bound < best):
            continue
        children = nodes[node, _CHILDREN]
        if children:
            above = guide[np.uint32(nodes[node, _AXIS])] >= boxes[box + 3]
            if len(reach):
                left = _bound_by_reach(x, y, z, centre, reach[children], boxes[8 * children :])
                right = _bound_by_reach(
                    x, y, z, centre, reach[children + 1], boxes[8 * children + 8 :]
                )
                above = simd.lane(right, 0) < simd.lane(left, 0)
            stack[np.uint64(waiting)] = children + 1 - above
            stack[np.uint64(waiting + 1)] = children + above
            waiting += 2
            continue
        start = nodes[node, _START]
        for row in range(start, min(nodes[node, _END], start + _LEAF)):
            at = np.uint32(4 * row)
            distance = _squared_length(x - rows[at], y - rows[at + 1], z - rows[at + 2])
            winner = simd.where(distance < best, rows[at + 3], winner)
            best = simd.minimum(distance, best)
    return winner, best, visit_count


@cpu.inline
def _squared_length(x: Any, y: Any, z: Any) -> Any:
    return simd.fma(x, x, simd.fma(y, y, z * z))
