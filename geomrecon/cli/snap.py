"""`geomrecon snap`."""

from argparse import Namespace

from geomrecon.cli.cues import load_input_asset, load_view, save_output
from geomrecon.fitting.topology import close_t_junctions
from geomrecon.geometry.meshes import pack, with_verts
from geomrecon.ops import SurfaceSnapping


def run(arguments: Namespace) -> int:
    asset = load_input_asset(arguments)
    mesh, layer = asset.mesh, SurfaceSnapping(arguments.alpha, learnable=False)
    snapped = layer(mesh, *load_view(arguments, mesh)).verts_list()[0]
    save_output(arguments, asset, with_verts(mesh, close_t_junctions(*pack(mesh)[:2], snapped)))
    return 0
