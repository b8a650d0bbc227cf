"""`geomrecon rooms`."""

from argparse import Namespace

from geomrecon._files import write_atomically
from geomrecon.cli.messages import printable
from geomrecon.data import Rooms, write_folder


def run(arguments: Namespace) -> int:
    sizes = {"train": arguments.train, "val": arguments.val, "test": arguments.test}
    options = {name: getattr(arguments, name) for name in ("seed", "image_size")}
    options |= {"furniture": arguments.furniture or ["procedural"], "voxel_resolution": None}
    splits = {split: Rooms(size, split, **options) for split, size in sizes.items() if size}
    if not splits:
        raise ValueError("one of --train, --val and --test must be above 0")
    write_folder(arguments.output, splits, progress=True)
    # The folder holds copies of the meshes, and some licences ask for credit.
    if credits := sorted(
        printable(f"{model.id}, by {model.creator or 'unknown'} ({model.licence})") + "\n"
        for rooms in splits.values()
        for model in rooms.models.values()
        if model.creator or model.licence
    ):
        write_atomically(arguments.output / "CREDITS.txt", "".join(credits).encode())
    counts = ", ".join(f"{len(rooms):,} {split}" for split, rooms in splits.items())
    print(f"{printable(str(arguments.output))}: {counts}")
    return 0
