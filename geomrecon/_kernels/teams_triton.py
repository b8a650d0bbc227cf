"""Shares a GPU among the meshes of a batch: each gets a team of programs, sized by its work.

A team's members can wait for one another only if all are resident, so teams of several come with
a cooperative launch, which fails rather than hangs.
"""

from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

# Rows that a program takes at a time. Each row is four values wide.
BLOCK = tl.constexpr(512)
MOST_MEMBERS = tl.constexpr(512)
_WARPS, _PROGRAMS_PER_PROCESSOR, _REGISTERS = 16, 2, 64


def launch(kernel: triton.JITFunction, vert_offsets: Tensor, rows: int, *arguments: Any) -> None:
    """Run `kernel(vert_offsets, batch, spare, *arguments)` on a batch with `rows` faces."""
    batch = len(vert_offsets) - 1
    spare = max(min(_resident_programs(vert_offsets.device) - batch, rows // BLOCK.value - 1), 0)
    with torch.cuda.device_of(vert_offsets):
        kernel[(batch + spare,)](
            vert_offsets.contiguous(),
            *(batch, spare, *arguments),
            num_warps=_WARPS,
            maxnreg=_REGISTERS,
            launch_cooperative_grid=spare > 0,
        )


@cache
def _resident_programs(device: torch.device) -> int:
    if device.type != "cuda":  # The interpreter runs one program after another.
        return 1
    processors = torch.cuda.get_device_properties(device).multi_processor_count
    return min(_PROGRAMS_PER_PROCESSOR * processors, MOST_MEMBERS.value)


@triton.jit
def join(vert_offsets, batch, spare):
    """This program's mesh, its rank in that mesh's team, and the team's size."""
    mesh, beyond = 0, batch
    while beyond - mesh > 1:
        middle = (mesh + beyond) // 2
        reached = _first_member(vert_offsets, middle, batch, spare) <= tl.program_id(0)
        mesh, beyond = tl.where(reached, middle, mesh), tl.where(reached, beyond, middle)
    first = _first_member(vert_offsets, mesh, batch, spare)
    return mesh, tl.program_id(0) - first, _first_member(vert_offsets, beyond, batch, spare) - first


@triton.jit
def _first_member(vert_offsets, mesh, batch, spare):
    before, total = tl.load(vert_offsets + mesh) + mesh, tl.load(vert_offsets + batch) + batch
    return mesh + (before * spare // total).to(tl.int32)


@triton.jit
def wait(team):
    """Until every member has come here. `team` is a zeroed counter, the rank and the size."""
    counter, _, size = team
    tl.debug_barrier()
    arrived = tl.atomic_add(counter, 1) + 1
    everyone = tl.cdiv(arrived, size) * size
    while arrived < everyone:
        arrived = tl.atomic_add(counter, 0, sem="acquire")
    tl.debug_barrier()


@triton.jit
def pool(team, board, rows, LARGEST: tl.constexpr):
    """The sum or maximum of every member's (BLOCK, 4) `rows`, as the same (4,) for all.

    `board` has four values for each program. A team must wait once more before it reuses one.
    """
    _, rank, size = team
    lanes, members = tl.arange(0, 4), tl.arange(0, MOST_MEMBERS)[:, None]
    tl.store(board + 4 * tl.program_id(0) + lanes, tl.max(rows, 0) if LARGEST else tl.sum(rows, 0))
    wait(team)
    places = board + 4 * (tl.program_id(0) - rank + members) + lanes[None, :]
    found = tl.load(places, members < size, -float("inf") if LARGEST else 0.0, volatile=True)
    return tl.max(found, 0) if LARGEST else tl.sum(found, 0)
