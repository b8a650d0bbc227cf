import os
import unicodedata
import zipfile
from itertools import combinations

import pytest
import torch

from geomrecon import fit_to_cube, voxelize
from geomrecon.data import Rooms
from geomrecon.data.furniture import CLASSES, SPLITS, list_furniture
from geomrecon.data.procedural import procedural_mesh
from geomrecon.data.sweet_home import read_catalogue
from geomrecon.io import save_mesh

# A wedge with its apex toward +z, and a stray vertex.
WEDGE = "v -1 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 4\nv 90 90 90\nf 1 3 2\nf 1 2 4\nf 2 3 4\nf 3 1 4\n"


def write_library(path, *models):
    lines = ["# a catalogue", "license = CC BY \\u00a9"]
    with zipfile.ZipFile(path, "w") as archive:
        for number, model in enumerate(models, 1):
            usual = {"model": f"/m/{number}.obj", "creator": f"Zoë {number}"}
            model = {**usual, "width": 50, "height": 90, "depth": 60, **model}
            lines += [
                f"{key}#{number}={value}" for key, value in model.items() if value is not None
            ]
            archive.writestr(model["model"][1:], WEDGE)
        archive.writestr("PluginFurnitureCatalog.properties", "\r\n".join(lines).encode("latin-1"))
    return path


def write_chairs(folder, names, unit=1):
    for number, name in enumerate(names):
        (folder / "chair" / name).parent.mkdir(parents=True, exist_ok=True)
        save_mesh(folder / "chair" / name, procedural_mesh("chair", number).scale_verts(unit))
    return folder


def split_of_each(source):
    pairs = [(model.id, split) for split in SPLITS for model in list_furniture(source, split)]
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


def leans_back(mesh):
    """Whether the top fifth lies behind the middle, as a backrest or a headboard does."""
    verts = fit_to_cube(mesh, stretch=True)[0].verts_packed()
    return bool(verts[verts[:, 1] > 0.4, 2].mean() < 0)


def test_a_library_model_is_turned_then_sized(tmp_path):
    z_to_y = "1 0 0 0 0 1 0 -1 0"
    (entry,) = read_catalogue(
        write_library(tmp_path / "a.sh3f", {"name": "X", "modelRotation": z_to_y})
    )
    assert (entry.creator, entry.licence) == ("Zoë 1", "CC BY ©")
    expected = [[-0.25, -0.45, 0.3], [0.25, -0.45, 0.3], [0, -0.45, -0.3], [0, 0.45, 0.3]]
    torch.testing.assert_close(entry.load().verts_packed(), torch.tensor(expected))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [({"width": None}, "lacks width#1"), ({"depth": 0}, "size"), ({"modelRotation": "1"}, "nine")],
)
def test_a_broken_catalogue_names_the_file_and_the_cause(tmp_path, fault, cause):
    with pytest.raises(ValueError, match=rf"a\.sh3f.*{cause}"):
        Rooms(1, furniture=write_library(tmp_path / "a.sh3f", {"name": "Chair", **fault}))


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *[("Chair with cushion", "chair"), ("Modern armchair", "chair"), ("Child bed", "bed")],
        *[("Sofa 2 seats", "sofa"), ("Futon couch", "sofa"), ("TV 16:9", "television")],
        *[("Desk table", "desk"), ("Table on trestles", "table"), ("Coffee table", "table")],
        *[(name, None) for name in ("Desk lamp", "Bedside table", "Table tennis", "TV stand")],
    ],
)
def test_classes_come_from_names(tmp_path, name, kind):
    library = write_library(tmp_path / "a.sh3f", {"name": name})
    if kind is None:
        with pytest.raises(ValueError, match="holds no furniture"):
            list_furniture(library, "train")
    else:
        assert [CLASSES[model.label] for model in list_furniture(library, "train")] == [kind]


def test_variants_in_a_library_share_a_split(tmp_path):
    models = []
    for k in range(12):
        chair = {"name": "Chair", "creator": k}
        models += [{**chair, "model": f"/{k}/big_club_red.obj"}, {**chair, "model": f"/{k}/z.obj"}]
        models += [{**chair, "model": f"/{k}/big_club_wide.obj", "width": 99}]
    splits = split_of_each(write_library(tmp_path / "a.sh3f", *models))
    assert len({(name.split("/")[1], split) for name, split in splits.items()}) == 12


def test_a_folder_splits_by_subfolder_and_keeps_its_splits_as_it_grows(tmp_path):
    names = [f"{k}/{colour}.ply" for k in range(20) for colour in ("red", "blue")]
    before = split_of_each(write_chairs(tmp_path, names))
    assert len({(name.split("/")[2], split) for name, split in before.items()}) == 20
    (tmp_path / "chair" / "._new.obj").write_bytes(b"\0\5\26\7")
    after = split_of_each(write_chairs(tmp_path, ["0000.obj", "new.stl"]))
    assert before.items() < after.items() and len(after) == 42


def test_three_meshes_fill_three_splits(tmp_path):
    write_chairs(tmp_path, ["a.obj", "b.obj"])
    with pytest.raises(ValueError, match="needs three models"):
        Rooms(1, "val", furniture=tmp_path)
    assert sorted(split_of_each(write_chairs(tmp_path, ["c.obj"])).values()) == sorted(SPLITS)


def test_sources_are_drawn_equally_and_millimetres_become_metres(tmp_path):
    sources = ["procedural", write_chairs(tmp_path, ["a.obj", "b.obj", "c.obj"], unit=1000)]
    rooms, own = Rooms(30, "val", furniture=sources, image_size=(48, 64), voxel_resolution=None), []
    for index, sample in enumerate(rooms):
        own += [name.startswith(tmp_path.name) for name in rooms.furniture_ids(index)]
        assert sample.pose.scale.max() < 3.5
    assert 0.38 < sum(own) / len(own) < 0.68


def test_a_missing_or_repeated_source_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        Rooms(1, furniture=tmp_path / "nowhere")
    with pytest.raises(ValueError, match="two sources"):
        Rooms(1, furniture=["procedural", "procedural"])


def test_procedural_models_differ_and_face_forward():
    assert len(split_of_each("procedural")) == 3000
    for kind in CLASSES:
        meshes = [procedural_mesh(kind, number) for number in range(0, 500, 25)]
        assert len({tuple(mesh.get_bounding_boxes().flatten().tolist()) for mesh in meshes}) == 20
        if kind in ("bed", "chair", "sofa"):
            assert sum(map(leans_back, meshes)) >= 18


def test_debian_libraries():
    folder = os.environ.get("GEOMRECON_FURNITURE")
    if not folder:
        pytest.skip("GEOMRECON_FURNITURE does not name the folder of sweethome3d-furniture")
    assert len(split_of_each(folder)) == 129
    voxels = {}
    for split in SPLITS:
        models = list_furniture(folder, split)
        assert {model.label for model in models} == set(range(6))
        assert all(model.creator and model.licence for model in models)
        meshes = [model.load() for model in models if CLASSES[model.label] in ("chair", "sofa")]
        assert all(map(leans_back, meshes))
        grids = [voxelize(fit_to_cube(mesh, stretch=True)[0], 32) for mesh in meshes]
        voxels[split] = torch.cat(grids).flatten(1)
    for first, second in combinations(voxels.values(), 2):
        both = first @ second.T
        assert (both / (first.sum(1)[:, None] + second.sum(1) - both)).max() < 0.9


def test_list_furniture_keeps_splits_across_normalization_forms(tmp_path):
    splits = []
    for form in ("NFC", "NFD"):
        names = [unicodedata.normalize(form, f"é{number}.off") for number in range(8)]
        splits.append(split_of_each(write_chairs(tmp_path / form / "furniture", names)))
    assert splits[0] == splits[1] and len(splits[0]) == 8


def test_list_furniture_reads_plural_and_linked_directories(tmp_path):
    linked = write_chairs(tmp_path / "elsewhere", ["a.off"]) / "chair"
    root = write_chairs(tmp_path / "furniture", ["b.off", "c.off"])
    (root / "chair/club").symlink_to(linked)
    (root / "chair").rename(root / "Chairs")
    expected = {f"furniture/Chairs/{name}.off" for name in ("club/a", "b", "c")}
    assert set(split_of_each(root)) == expected


@pytest.mark.parametrize("name", ["stool/d.obj", "chair/d.fbx", "d.obj"])
def test_list_furniture_reports_omitted_mesh(tmp_path, name):
    path = write_chairs(tmp_path, ["a.off"]) / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(WEDGE)
    with pytest.warns(UserWarning, match=f"such as .*{name}"):
        assert len(list_furniture(tmp_path, "train")) == 1


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_rooms_accepts_library_that_lists_one_file_twice(tmp_path):
    chair = {"name": "Chair", "model": "/chair.obj"}
    rooms = Rooms(1, furniture=write_library(tmp_path / "a.sh3f", chair, chair | {"width": 70}))
    widths = [2 * model.load().verts_packed()[:, 0].max().item() for model in rooms.models.values()]
    assert widths == pytest.approx([0.5, 0.7])
