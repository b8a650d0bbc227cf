"""What every `save_*` promises about the file that it replaces."""

import resource
from contextlib import contextmanager

import pytest
import torch
from pytorch3d.utils import ico_sphere

from geomrecon import Camera, io

SAVERS = {
    **{suffix: lambda path: io.save_mesh(path, ico_sphere(1)) for suffix in io.MESH_SUFFIXES},
    ".binvox": lambda path: io.save_voxels(path, torch.rand(1, 4, 4, 4)),
    ".npy": lambda path: io.save_voxels(path, torch.rand(1, 4, 4, 4)),
    ".png": lambda path: io.save_normal_map(path, torch.rand(1, 3, 4, 4)),
    ".json": lambda path: io.save_camera(path, Camera.from_fov(40, (4, 4))),
}
pytestmark = pytest.mark.parametrize("suffix", SAVERS)


@contextmanager
def room_for(size):
    """As on a full disk, writes fail part of the way through."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("share", [0.5, 0.999])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, suffix, share):
    path = tmp_path / f"old{suffix}"
    SAVERS[suffix](path)
    old = path.read_bytes()
    torch.manual_seed(0)
    with pytest.raises(OSError), room_for(int(share * len(old))):
        SAVERS[suffix](path)
    assert path.read_bytes() == old
    assert list(tmp_path.iterdir()) == [path]


def test_permissions_and_links_survive(tmp_path, suffix):
    target, link = tmp_path / "target", tmp_path / f"link{suffix}"
    target.write_text("old")
    target.chmod(0o640)
    link.symlink_to(target.name)
    SAVERS[suffix](link)
    assert link.is_symlink() and target.read_bytes() != b"old"
    assert target.stat().st_mode & 0o777 == 0o640


def test_a_new_file_gets_the_usual_permissions(tmp_path, suffix):
    (tmp_path / "usual").touch()
    SAVERS[suffix](tmp_path / f"new{suffix}")
    assert len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1


def test_a_missing_folder_is_reported_with_the_path_given(tmp_path, suffix):
    with pytest.raises(FileNotFoundError, match=rf"absent/new\{suffix}"):
        SAVERS[suffix](tmp_path / "absent" / f"new{suffix}")
