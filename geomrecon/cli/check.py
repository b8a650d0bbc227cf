"""`geomrecon check`."""

import re
from argparse import Namespace
from collections import Counter
from pathlib import Path

from tqdm import tqdm

from geomrecon import viz
from geomrecon.cli.messages import describe, printable, report
from geomrecon.data import Pix3D, SceneFolder, draw_sample, find_misfits
from geomrecon.data.records import RecordDataset
from geomrecon.data.schema import INDEX_NAME
from geomrecon.data.writing import make_empty_folder


def run(arguments: Namespace) -> int:
    dataset, output = _open(arguments.root, arguments.split), arguments.output
    if not len(dataset):
        raise ValueError(f"{arguments.root} holds no records")
    if output:
        make_empty_folder(output)
    misfit = unreadable = 0
    for index in tqdm(range(len(dataset)), unit="image", leave=False, disable=None):
        try:
            sample = dataset[index]
        except (OSError, ValueError) as error:
            unreadable += 1
            tqdm.write(printable(describe(error)))
            continue
        problems = find_misfits(sample, arguments.min_iou)
        misfit += bool(problems)
        for problem in problems:
            tqdm.write(printable(f"{dataset.locate(index)}: {problem}"))
        if output:
            stem = re.sub(r"[^A-Za-z0-9]+", "_", sample.name)[-60:]
            file = f"{'misfit' if problems else 'record'}_{index:06}_{stem}.jpg"
            viz.save_image(output / file, draw_sample(sample))

    good = len(dataset) - misfit - unreadable
    print(f"records: {good:,} passed, {misfit:,} misfit, {unreadable:,} unreadable")
    objects = [placement for record in dataset.records for placement in record.objects]
    if unmasked := sum(not (item.mask or item.visible_mask) for item in objects):
        pictures = f"the pictures in {output}" if output else "the pictures that --output writes"
        report(
            "warning",
            f"{unmasked:,} of {len(objects):,} objects have no mask to test their pose against; "
            f"look at {pictures}",
        )
    split_counts = Counter(bool((record.split or "").strip()) for record in dataset.records)
    if len(split_counts) > 1:
        report(
            "warning",
            f"{split_counts[False]:,} of {len(dataset):,} records have no split, so selecting any "
            "split leaves them out",
        )
    return int(good < len(dataset))


def _open(root: Path, split: str | None) -> RecordDataset:
    root.stat()
    if (root / INDEX_NAME).exists():
        return SceneFolder(root, split, voxel_resolution=None)
    if any(root.glob("pix3d*.json")):
        return Pix3D(root, split, voxel_resolution=None)
    raise ValueError(f"{root} must be a folder that holds {INDEX_NAME} or pix3d.json")
