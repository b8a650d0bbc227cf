import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch3d.structures import Meshes

from geomrecon.geometry.meshes import from_lists


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), max_size=3))
def test_from_lists_sets_every_field_as_the_constructor_does(sizes):
    verts = [torch.randn(count, 3) for count, _ in sizes]
    faces = [torch.zeros(count, 3, dtype=torch.int64) for _, count in sizes]
    assert repr(vars(from_lists(verts, faces))) == repr(vars(Meshes(verts, faces)))
