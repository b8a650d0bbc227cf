import zipfile

import numpy as np
import pytest
import torch
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from geomrecon.io import load_voxels, save_voxels

shapes = st.tuples(*[st.integers(1, 12)] * 3)


def test_binvox_runs_through_y_then_z_then_x(tmp_path):
    x, y, z = 1, 2, 0
    before = x * 9 + z * 3 + y
    header = b"#binvox 1\r\n# made by a test\r\ndim 3 3 3\r\ntranslate 0 0 0\r\nscale 1\r\ndata\r\n"
    (tmp_path / "one.binvox").write_bytes(header + bytes([0, before, 1, 1, 0, 26 - before]))
    assert load_voxels(tmp_path / "one.binvox").nonzero().tolist() == [[0, z, y, x]]


def test_trimesh_reads_the_same_cells(tmp_path):
    voxels = torch.rand(1, 9, 9, 9) > 0.9
    save_voxels(tmp_path / "grid.binvox", voxels)
    by_xyz = trimesh.load(tmp_path / "grid.binvox").matrix
    assert np.array_equal(by_xyz.T, voxels[0])


@given(shapes, st.sampled_from([0.0, 0.01, 0.5, 1.0]))
def test_binvox_save_then_load(tmp_path, shape, threshold):
    voxels = torch.rand(1, *shape)
    save_voxels(tmp_path / "grid.binvox", voxels, threshold=threshold)
    assert torch.equal(load_voxels(tmp_path / "grid.binvox"), (voxels > threshold).float())


@given(
    st.integers(0, 2),
    shapes,
    st.sampled_from([torch.bool, torch.uint8, torch.bfloat16, torch.float32, torch.float64]),
)
def test_npy_save_then_load(tmp_path, batch, shape, dtype):
    voxels = torch.randn(batch, *shape).relu().to(dtype).mT
    save_voxels(tmp_path / "grid.npy", voxels)
    back = load_voxels(tmp_path / "grid.npy")
    assert torch.equal(back, voxels if dtype == torch.float64 else voxels.float())


def test_npy_in_another_order(tmp_path):
    values = np.arange(24.0).reshape(2, 3, 4)
    np.save(tmp_path / "grid.npy", np.asfortranarray(values.astype(">f4")))
    assert np.array_equal(load_voxels(tmp_path / "grid.npy")[0], values)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"#binvox 1\ndim 99999 99999 99999\ndata\n\1\xff", "claims 999970000299999 cells"),
        (b"#binvox 1\ndim 2 2 2\ndata\n\1\x09", "claims 8 cells, but it holds 9"),
        (b"#binvox 1\ndim 2 2", "must have the lines"),
    ],
)
def test_broken_binvox(tmp_path, content, cause):
    (tmp_path / "bad.binvox").write_bytes(content)
    with pytest.raises(ValueError, match=rf"bad\.binvox: .*{cause}"):
        load_voxels(tmp_path / "bad.binvox")


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.array([{"pickled": 1}]), "real numbers"),
        (np.zeros((4, 4)), "shape must be"),
        (np.full((2, 2, 2), np.nan), "NaN"),
    ],
)
def test_npy_that_holds_no_grid(tmp_path, values, cause):
    np.save(tmp_path / "bad.npy", values)
    with pytest.raises(ValueError, match=rf"bad\.npy: .*{cause}"):
        load_voxels(tmp_path / "bad.npy")


def test_npy_that_claims_more_than_it_holds(tmp_path):
    with (tmp_path / "bad.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**5,) * 3}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(ValueError, match="claims shape"):
        load_voxels(tmp_path / "bad.npy")


@pytest.mark.parametrize("shape", [(4, 4, 4), (4, 4, 4, 1), (1, 1, 4, 4, 4), (1, 4, 4, 4, 1)])
def test_load_voxels_reads_npz_with_channel_axis(tmp_path, shape):
    voxels = torch.rand(1, 4, 4, 4)
    np.savez_compressed(tmp_path / "grid.npz", scale=2.0, voxels=voxels.reshape(shape))
    assert torch.equal(load_voxels(tmp_path / "grid.npz", key="voxels"), voxels)


def test_load_voxels_rejects_npz_past_size_limit(tmp_path):
    with zipfile.ZipFile(tmp_path / "grid.npz", "w") as archive:
        archive.writestr("grid.npy", b"")
        archive.getinfo("grid.npy").file_size = 5 << 30
    with pytest.raises(ValueError, match="limit of 4 GiB"):
        load_voxels(tmp_path / "grid.npz")
