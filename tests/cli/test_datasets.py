from dataclasses import replace

import numpy as np
import torch
from PIL import Image

from geomrecon.data import Rooms, SceneFolder
from tests.handmade import block_mask, record, write_files, write_index


def test_check_names_and_draws_each_misfit(run, refusal, tmp_path):
    root = write_files(tmp_path / "data")
    Image.fromarray(block_mask([12, 14, 32, 34])).save(root / "half.png")
    Image.fromarray(block_mask([2, 14, 22, 34])).save(root / "beside.png")
    write_index(
        root,
        record({"visible_mask": "half.png"}),
        record({"translation": [0, 0.25, 4.5]}, name="../low\x1b[2J"),
        record({"translation": [0, 0, -4.5]}),
        record({"mask": "half.png"}),
        record({"mask": None, "visible_mask": "beside.png"}),
        record({"mesh": "gone.obj"}),
        record(objects=[]),
    )
    done = run("check", root, "-o", tmp_path / "pictures")
    low, behind, modal, beside, gone, total = done.out.splitlines()
    assert (done.status, done.err, total) == (1, "", "records: 2 passed, 4 misfit, 1 unreadable")
    assert r"records[1] (../low\x1b[2J): objects[0]" in low and low.endswith("IoU 0.600")
    assert "records[2]" in behind and "out of view" in behind
    assert "records[3]" in modal and "IoU 0.500" in modal and "hidden parts" in modal
    assert "records[4]" in beside and "only 50.0% of the visible mask" in beside
    assert "records[5]" in gone and "gone.obj: No such file" in gone
    pictures = sorted((tmp_path / "pictures").iterdir())
    assert [path.name[:13] for path in pictures] == [
        *(f"misfit_00000{index}" for index in (1, 2, 3, 4)),
        *(f"record_00000{index}" for index in (0, 6)),
    ]
    # The middle panel shows the mesh: a flat blue block 5 of 48 rows down, or else only noise.
    seen, unseen = (np.asarray(Image.open(path), float)[314:328, 650:850] for path in pictures[:2])
    assert seen.std((0, 1)).max() < 3 < unseen.std((0, 1)).min()

    assert "1 misfit" in run("check", root, "--min-iou", 0.4).out
    assert "is not empty" in refusal("check", root, "-o", tmp_path / "pictures")


def test_check_says_when_it_had_nothing_to_compare(run, tmp_path):
    done = run("check", write_index(write_files(tmp_path), record({"mask": None})))
    assert done.status == 0 and "1 of 1 objects have no mask" in done.err


def test_check_refuses_what_it_cannot_check(refusal, tmp_path):
    assert "dataset.json or pix3d.json" in refusal("check", tmp_path)
    assert "holds no records" in refusal("check", write_index(tmp_path))
    assert "must be from 0 to 1" in refusal("check", tmp_path, "--min-iou", 90)


def test_check_passes_pix3d(run, shared_data):
    done = run("check", shared_data / "pix3d", "--min-iou", 0.999)
    assert (done.status, done.out) == (0, "records: 3 passed, 0 misfit, 0 unreadable\n")


def test_rooms_writes_what_check_accepts(run, refusal):
    command = "rooms", "made", "--train", 2, "--val", 0, "--test", 1, "--seed", 3
    assert run(*command, "--image-size", 48, 64).out == "made: 2 train, 1 test\n"
    expected = Rooms(1, "test", seed=3, image_size=(48, 64))[0]
    assert torch.equal(SceneFolder("made", "test")[0].masks, expected.masks)
    assert run("check", "made").out == "records: 3 passed, 0 misfit, 0 unreadable\n"
    assert "is not empty" in refusal(*command)


def test_rooms_credits_borrowed_furniture(run, tmp_path, monkeypatch):
    def borrowed(size, split, **options):
        rooms = Rooms(size, split, **options)
        model = next(iter(rooms.models.values()))
        rooms.models["bed"] = replace(model, id="bed", creator="Zoë", licence="CC BY")
        return rooms

    monkeypatch.setattr("geomrecon.cli.rooms.Rooms", borrowed)
    assert run("rooms", "made", "--train", 1, "--val", 0, "--test", 0).status == 0
    assert (tmp_path / "made/CREDITS.txt").read_text("utf-8") == "bed, by Zoë (CC BY)\n"


def test_check_counts_records_without_split(run, tmp_path):
    done = run("check", write_index(write_files(tmp_path), record(split="train"), record()))
    assert done.status == 0 and "1 of 2 records have no split" in done.err


def test_rooms_uses_every_furniture_option(refusal):
    assert "absent" in refusal(
        "rooms", "made", "--furniture", "absent", "--furniture", "procedural"
    )
