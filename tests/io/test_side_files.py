import pytest

from geomrecon.io.side_files import read_side_file, write_with_side_files


@pytest.fixture
def mesh_path(tmp_path):
    (tmp_path / "model/maps").mkdir(parents=True)
    (tmp_path / "model/maps/oak wood.png").write_bytes(b"inside")
    (tmp_path / "model/local.png").write_bytes(b"inside")
    (tmp_path / "outside.png").write_bytes(b"outside")
    (tmp_path / "model/link.png").symlink_to("../outside.png")
    (tmp_path / "model/parent").symlink_to("..")
    return tmp_path / "model/mesh.obj"


@pytest.mark.parametrize(
    "reference",
    [
        "maps/oak wood.png",
        "./maps/oak%20wood.png",
        "Maps\\Oak Wood.PNG",
        "maps/../local.png",
        "C:\\Users\\author\\local.png",
        "/home/author/local.png",
        "C:\\Users\\author\\chair\\maps\\oak wood.png",
        "{}/maps/oak wood.png",
        "../model/maps/oak wood.png",
    ],
)
def test_read_side_file_reads_path_as_exporters_write_it(mesh_path, reference):
    assert read_side_file(mesh_path, reference.format(mesh_path.parent)) == b"inside"


def test_read_side_file_resolves_relative_to_referrer(mesh_path):
    assert read_side_file(mesh_path, "oak wood.png", mesh_path.parent / "maps/a.mtl") == b"inside"


@pytest.mark.parametrize(
    "reference",
    [
        *("../outside.png", "..\\outside.png", "%2e%2e%2foutside.png"),
        *("{}/outside.png", "file://{}/outside.png", "link.png", "parent/outside.png"),
        *("maps", "", "a\0b"),
    ],
)
def test_read_side_file_rejects_anything_but_file_in_tree(mesh_path, tmp_path, reference):
    with pytest.raises(ValueError, match=r"not a file inside the directory of mesh\.obj"):
        read_side_file(mesh_path, reference.format(tmp_path))


def test_write_with_side_files_reuses_equal_file_and_keeps_different_one(tmp_path):
    (tmp_path / "a.png").write_bytes(b"old")
    with write_with_side_files(tmp_path / "mesh.obj") as (_, side_files):
        requests = [("a.png", b"old"), ("../a.png", b"new"), ("b c.png", b"x"), ("mesh.obj", b"y")]
        names = [side_files.add(*request) for request in requests]
    assert names == ["a.png", "a_1.png", "b_c.png", "mesh_1.obj"]
    assert [(tmp_path / name).read_bytes() for name in names] == [b"old", b"new", b"x", b"y"]


def test_write_with_side_files_removes_only_new_files_on_failure(tmp_path):
    (tmp_path / "a.png").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), write_with_side_files(tmp_path / "m.obj") as (_, files):
        files.add("a.png", b"old")
        files.add("b.png", b"new")
        raise KeyboardInterrupt
    assert [path.name for path in tmp_path.iterdir()] == ["a.png"]
