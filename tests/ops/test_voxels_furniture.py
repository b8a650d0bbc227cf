import pytest
import torch
from pytorch3d.structures import Meshes
from pytorch3d.utils import torus

from geomrecon import voxelize
from tests.furniture import LEAST_COVER, MOST_EXCESS, compare_silhouettes, in_cube, models


@pytest.fixture(scope="module")
def furniture():
    return models() or pytest.skip("GEOMRECON_FURNITURE names no folder of .sh3f files")


def test_the_silhouette_check_sees_missing_and_extra_cells():
    ring = torus(0.08, 0.4, 12, 24)
    voxels = voxelize(ring, 32)
    assert compare_silhouettes(ring, voxels * (torch.arange(32) != 15))[0] < LEAST_COVER
    voxels[0, 16, 16, 16] = 1
    assert compare_silhouettes(ring, voxels)[1] > MOST_EXCESS


@pytest.mark.parametrize(("resolution", "every"), [(32, 25), (96, 270)])
def test_voxels_cast_the_silhouette_of_real_furniture(furniture, resolution, every):
    for model in furniture[::every]:
        mesh = in_cube(model)
        cover, excess = compare_silhouettes(mesh, voxelize(mesh, resolution))
        assert cover >= LEAST_COVER and excess <= MOST_EXCESS, model.member


@pytest.mark.parametrize("name", ["futon-couch", "children_bed", "tableWithTablecloth"])
def test_real_furniture_stays_solid_with_scattered_holes(furniture, name):
    mesh = in_cube(next(model for model in furniture if model.member.endswith(f"/{name}.obj")))
    areas = mesh.faces_areas_packed()
    kept = (torch.rand(len(areas)) > 0.02) | (areas > 0.003 * areas.sum())
    holed = Meshes(mesh.verts_list(), [mesh.faces_packed()[kept]])
    interior = voxelize(mesh, 64) > voxelize(mesh, 64, fill=False)
    assert voxelize(holed, 64)[interior].mean() > 0.95


def test_the_bodies_agree_on_real_furniture(furniture, monkeypatch):
    for model in furniture[10::200]:
        mesh = in_cube(model)
        monkeypatch.setenv("GEOMRECON_PORTABLE", "0")
        tuned = voxelize(mesh, 32)
        monkeypatch.setenv("GEOMRECON_PORTABLE", "1")
        assert torch.equal(voxelize(mesh, 32), tuned), model.member
