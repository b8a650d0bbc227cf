"""Datasets, models and training. No other library does these jobs, so they race alone."""

import os
import tempfile
from dataclasses import asdict
from functools import cache, partial
from itertools import count

import torch
from PIL import Image

from geomrecon import Camera, data, models, training, viz
from geomrecon.scenes import reconstruct
from tests.benchmarks.harness import data_folder
from tests.benchmarks.survey.cases import Race, case


def image_size(size):
    return size((48, 64), (192, 256), (608, 800))


@cache
def rooms(size, length=4):
    furniture = os.environ["GEOMRECON_FURNITURE"]
    return data.Rooms(length, "val", furniture=furniture, image_size=image_size(size))


@cache
def written(size):
    data.write_folder(root := tempfile.mkdtemp(dir="."), rooms(size))
    return root


ROOM, ROOMS = "a room at 256×192", "4 rooms at 256×192"
for name, make in {
    "Rooms": lambda size: partial(list, rooms(size)),
    "SceneFolder": lambda size: partial(list, data.SceneFolder(written(size))),
    "collate": lambda size: partial(data.collate, list(rooms(size))),
    "write_folder": lambda size: lambda: data.write_folder(tempfile.mkdtemp(dir="."), rooms(size)),
}.items():
    case(name, ROOMS)(lambda size, make=make: Race(make(size)))
for function, *options in (
    (data.resize_sample, (96, 96)),
    (data.draw_sample,),
    (data.find_misfits,),
    (training.draw_comparison, {}),
):
    case(function.__name__, ROOM)(
        lambda size, f=function, options=options: Race(partial(f, rooms(size)[0], *options))
    )


@case("Pix3D", "3 photos at 256×192")
def _(size):
    return Race(partial(list, data.Pix3D(data_folder() / "pix3d", image_size=image_size(size))))


@cache
def model(name):
    """With the bundled model's heads where they fit: untrained voxels are noise, and slow."""
    trained = models.load_pretrained()
    built = models.build(**asdict(trained.config) | {"name": name, "snapping": None}).eval()
    own = built.state_dict()
    fitting = {
        k: v for k, v in trained.state_dict().items() if k in own and own[k].shape == v.shape
    }
    built.load_state_dict(fitting, strict=False)
    return built


for name in models.available():

    @case(f"Model, {name}", ROOM, ["MeshModel", "MeshBranch"])
    def _(size, name=name):
        batch = data.collate([rooms(size)[0]])
        return Race(torch.no_grad()(partial(model(name).predict, batch)))


def head_inputs(size):
    boxes = torch.rand(size(1, 32), 4) * 90 + torch.tensor([0, 0, 100, 100])
    regions = models.Regions.from_boxes([boxes], Camera.from_fov(60, (192, 256)))
    return regions, torch.rand(len(boxes), 300), torch.rand(len(boxes), 32, 14, 14)


for name, make in {
    "Regions": lambda regions, *_: partial(regions.pool, torch.rand(1, 32, 24, 32), 8, 14),
    "ObjectEncoder": lambda regions, *_: partial(
        models.ObjectEncoder([128], [8], 32), [torch.rand(1, 128, 24, 32)], regions
    ),
    "VoxelHead": lambda _, codes, __: partial(models.VoxelHead(300, 32, 64), codes),
    "PoseHead": lambda regions, codes, _: partial(models.PoseHead(300), codes, regions),
    "DepthHead": lambda regions, codes, _: partial(models.DepthHead(300), codes, regions),
    "SilhouetteHead": lambda _, __, maps: partial(models.SilhouetteHead(32), maps),
    "SilhouetteEncoder": lambda regions, *_: partial(
        models.SilhouetteEncoder(), torch.rand(len(regions), 28, 28)
    ),
    "NormalHead": lambda _, __, maps: partial(models.NormalHead(32), maps),
    "RoIVoxelHead": lambda _, __, maps: partial(models.RoIVoxelHead(32), maps),
}.items():
    case(name, "32 boxes")(lambda size, make=make: Race(make(*head_inputs(size))))


@case("build, save, load", "ResNet-18; large: -50", ["save", "load", "load_pretrained"])
def _(size):
    backbone, features = size("resnet18", "resnet18", "resnet50"), size(8, 300, 1000)
    settings = {"backbone": backbone, "features": features, "pretrained_backbone": False}

    def run():
        models.save("model.safetensors", models.build("scene", **settings))
        models.load("model.safetensors")

    return Race(run)


@cache
def photo(size):
    width, height = size((64, 48), (2560, 1920), (8160, 6120))
    viz.save_image("room.png", rooms(type(size)(2))[0].image)
    Image.open("room.png").resize((width, height)).save(path := f"photo{width}.jpg", quality=92)
    return path


@case("reconstruct", "a JPEG of 5 megapixels, and its files")
def _(size):
    return Race(partial(reconstruct, photo(size), "scene"))


@case("evaluate", "scene, on 4 rooms", ["format_evaluation"])
def _(size):
    dataset = list(rooms(type(size)(1), size(1, 4)))
    dataset = type("Listed", (list,), {"classes": data.Rooms.classes})(dataset)
    return Race(lambda: training.format_evaluation(training.evaluate(model("scene"), dataset)))


def train_settings(size):
    rooms = "data.rooms={train: 4, val: 0, test: 1}"
    return [rooms, f"train.steps={size(1, 5)}", "train.batch_size=2", "run.progress=false"]


@case("train", "5 steps of 2 rooms, from the start", ["load_config", "open_dataset"])
def _(size):
    folders = (f"run{size}-{number}" for number in count())
    changes = train_settings(size)
    return Race(lambda: training.train(training.load_config("cpu", changes), next(folders)))
