"""`geomrecon refine`."""

from argparse import Namespace

from geomrecon import io
from geomrecon.cli.cues import load_image_argument, load_input_asset, load_view, save_output
from geomrecon.fitting import refine_meshes


def run(arguments: Namespace) -> int:
    if not (arguments.normal_map or arguments.mask):
        raise ValueError("give a normal map, a --mask, or both")
    asset = load_input_asset(arguments)
    mesh, unknown = asset.mesh, load_image_argument(arguments, "unknown", io.load_mask)
    view = load_view(arguments, mesh, unknown)
    refined = refine_meshes(
        mesh, *view, unknown=unknown, subdivide=not arguments.keep_faces, check_frame=False
    )
    save_output(arguments, asset, refined)
    return 0
