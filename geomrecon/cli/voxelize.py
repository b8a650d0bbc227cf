"""`geomrecon voxelize`."""

from argparse import Namespace

import torch

from geomrecon import io
from geomrecon._checks import check_grid_sides
from geomrecon._files import check_output_path, check_writable
from geomrecon._kernels.voxelize import OVERSHOOT
from geomrecon.cli.messages import printable
from geomrecon.geometry.bounds import compute_surface_bounds
from geomrecon.geometry.meshes import pack
from geomrecon.io.errors import suffix_of
from geomrecon.io.voxels import VOXEL_SUFFIXES
from geomrecon.ops import fit_to_cube, voxelize


def run(arguments: Namespace) -> int:
    sides = arguments.resolution
    check_grid_sides("--resolution", sides)
    suffix_of(arguments.output, VOXEL_SUFFIXES)
    check_output_path(arguments.output, [arguments.mesh])
    check_writable(arguments.output)
    mesh = io.load_mesh(arguments.mesh, dtype=torch.float64)
    centre, side = [0.0, 0.0, 0.0], 1.0
    if not arguments.no_fit:
        mesh, pose = fit_to_cube(mesh)
        centre, side = pose.translation[0].tolist(), pose.scale[0, 0].item()
    elif (extent := compute_surface_bounds(pack(mesh)).abs().max()) > 0.5 + OVERSHOOT:
        raise ValueError(
            f"{arguments.mesh} reaches {extent:.4g} from the origin, outside the cube from -0.5 to "
            "0.5; leave out --no-fit"
        )
    voxels = voxelize(mesh, sides, fill=not arguments.no_fill).bool()
    io.save_voxels(arguments.output, voxels, centre=centre, side=side)
    print(
        f"{printable(str(arguments.output))}: {voxels.count_nonzero():,} of "
        f"{'x'.join(map(str, sides))} cells set, in a cube of side {side:.12g} "
        f"centred at ({', '.join(f'{value:.12g}' for value in centre)})"
    )
    return 0
