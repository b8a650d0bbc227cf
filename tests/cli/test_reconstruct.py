import hashlib
import json
from pathlib import Path

import pytest
from PIL import Image

from geomrecon import models
from tests.tiny_models import tiny_model


def test_a_folder_is_done_past_its_bad_files_and_no_photo_overwrites_another(run):
    Path("photos").mkdir()
    for name in ("a.jpg", "a.png", "café 2.JPEG", "._a.jpg"):
        Image.new("RGB", (40, 30)).save(f"photos/{name}")
    for name in ("broken.jpg", "phone.HEIC", "notes.txt"):
        Path("photos", name).write_text("no picture")
    done = run("reconstruct", "photos", "--focal-pixels", 50)
    assert done.status == 1
    assert [("broken.jpg" in line, "HEIC" in line) for line in done.err.splitlines()] == [
        (True, False),
        (False, True),
    ]
    written = {path.parent.name: path for path in Path("reconstructions").glob("*/scene.json")}
    assert set(written) == {"photos_a_jpg", "photos_a_png", "café 2"}
    assert json.loads(written["photos_a_png"].read_text())["camera"]["K"][0] == [50, 0, 20]


def test_a_runs_folder_serves_as_weights(run):
    Image.new("RGB", (40, 30)).save("photo.png")
    model = tiny_model("scene", num_classes=1, class_names=["lamp"], proposals=2)
    models.save("model.safetensors", model)
    done = run("reconstruct", "photo.png", "--weights", ".", "--min-score", 0, "-o", "out")
    assert done.status == 0 and "lamp_1" in done.out and Path("out/photo/scene.glb").exists()


def test_what_cannot_be_done_is_refused_before_anything_is_written(refusal):
    for directory in ("one", "empty"):
        Path(directory).mkdir()
    Image.new("RGB", (4, 3)).save("one/photo.png")
    assert "is a file" in refusal("reconstruct", "one", "-o", "one/photo.png/results")
    assert "is a file" in refusal("reconstruct", "one", "-o", "one/photo.png")
    assert "no photos" in refusal("reconstruct", "empty")
    assert "missing.jpg" in refusal("reconstruct", "one", "missing.jpg")
    assert not Path("reconstructions").exists()


@pytest.fixture
def reconstruct(run):
    """Runs the command with a tiny model, and returns the width of each result in out/."""
    models.save("model.safetensors", tiny_model("factored", proposals=2))

    def run_reconstruct(*arguments):
        done = run("reconstruct", *arguments, "--weights", "model.safetensors", "-o", "out")
        assert done.status == 0, done.err
        return {
            path.parent.name: json.loads(path.read_text())["camera"]["image_size"][1]
            for path in Path("out").glob("*/scene.json")
        }

    return run_reconstruct


def write_photo(path, width):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (width, 30)).save(path)
    return path


@pytest.mark.parametrize("other_path", ["b/photo.png", "a/photo.jpg", "a/photo.png"])
def test_reconstruct_keeps_results_of_earlier_photo(reconstruct, other_path):
    assert reconstruct(write_photo("a/photo.png", 40)) == {"photo": 40}
    digest = hashlib.sha256(Path(write_photo(other_path, 50)).read_bytes()).hexdigest()
    for _ in range(2):
        assert reconstruct(other_path) == {"photo": 40, f"photo_{digest[:8]}": 50}


def test_reconstruct_replaces_results_of_same_photo(reconstruct):
    reconstruct(write_photo("a/photo.png", 40))
    Path("a").rename("moved")
    assert reconstruct("moved", Path("moved").absolute(), "--focal-pixels", 77) == {"photo": 40}
    assert json.loads(Path("out/photo/scene.json").read_text())["camera"]["K"][0][0] == 77


def test_reconstruct_separates_photos_with_same_directory_and_name(reconstruct):
    photos = write_photo("a/x/photo.png", 40), write_photo("b/x/photo.png", 50)
    assert sorted(reconstruct(*photos).values()) == [40, 50]


@pytest.mark.parametrize("change", ["no source.json", "edited scene.json"])
def test_reconstruct_keeps_results_of_unknown_origin(reconstruct, change):
    reconstruct(write_photo("photo.png", 40))
    scene_path = Path("out/photo/scene.json")
    if change == "no source.json":
        Path("out/photo/source.json").unlink()
    else:
        scene_path.write_text(scene_path.read_text() + "\n")
    contents = {path: path.read_bytes() for path in Path("out/photo").iterdir()}
    assert len(reconstruct("photo.png", "--focal-pixels", 77)) == 2
    assert {path: path.read_bytes() for path in Path("out/photo").iterdir()} == contents


def test_reconstruct_does_not_overwrite_input_photo(reconstruct, run):
    photo = Path(write_photo("out/overlay/overlay.jpg", 40))
    contents = photo.read_bytes()
    (name,) = reconstruct(photo)
    assert name != "overlay" and photo.read_bytes() == contents
    done = run("reconstruct", photo, "--weights", "model.safetensors", "-o", "out")
    assert "is kept" in done.err

    reconstruct(write_photo("room.png", 50))
    photos = "room.png", "out/room/overlay.jpg"
    done = run("reconstruct", *photos, "--weights", "model.safetensors", "-o", "out")
    assert done.status == 1 and "would overwrite the input out/room/overlay.jpg" in done.err


def test_reconstruct_honours_min_score_below_that_of_model(run):
    model = tiny_model("factored", num_classes=1, class_names=["lamp"], proposals=2, min_score=0.99)
    models.save("model.safetensors", model)
    done = run("reconstruct", write_photo("photo.png", 40), "--weights", ".", "--min-score", 0)
    assert "lamp_1" in done.out
