"""Property-test your own op: here a surface's centre, in a first draft and then mended."""

import argparse
from functools import partial

import torch
from hypothesis import settings
from pytorch3d.structures import Meshes
from torch import Tensor

from geomrecon import testing

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="try fewer inputs")
settings.register_profile("example", max_examples=10 if parser.parse_args().quick else 100)
settings.load_profile("example")


def centre(meshes: Meshes, mended: bool) -> Tensor:
    """(B, 3): the mean of the faces' centres, weighted by their areas."""
    centres = []
    for verts, faces in zip(meshes.verts_list(), meshes.faces_list(), strict=True):
        a, b, c = verts[faces].unbind(1)
        areas = torch.linalg.cross(b - a, c - a).norm(dim=1, keepdim=True)
        if not mended:
            areas = areas.detach()
        elif not areas.any():
            areas = torch.ones_like(areas)
        centres.append((areas * (a + b + c) / 3).sum(0) / areas.sum())
    return torch.stack(centres)


solids, any_meshes = testing.meshes(awkward=False), testing.mesh_batches(allow_empty=False)
checks = {
    "gradients": (testing.check_gradients, solids),
    "rigid motion": (testing.check_equivariance, solids),
    "batch": (testing.check_batching, testing.mesh_batches(awkward=False)),
    "finite": (testing.check_finite, any_meshes),
}
for mended in (False, True):
    print("mended:" if mended else "first draft:")
    for name, (check, inputs) in checks.items():
        try:
            check(partial(centre, mended=mended), inputs)
            print(f"  {name}: passed")
        except testing.PropertyError as failure:
            print(f"  {failure}")
