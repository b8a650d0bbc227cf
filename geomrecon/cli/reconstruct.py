"""`geomrecon reconstruct`."""

import tempfile
from argparse import Namespace
from pathlib import Path

from PIL import Image

from geomrecon import models
from geomrecon.cli.messages import describe, printable, report
from geomrecon.cli.result_directories import ResultDirectories, name_directories
from geomrecon.io.images import FORMATS
from geomrecon.models.weights import weights_file
from geomrecon.scenes import reconstruct

# Phones' own formats are listed too, so that each is refused by name and not passed over.
_UNREADABLE = (".heic", ".heif", ".avif", ".dng")


def run(arguments: Namespace) -> int:
    names = name_directories([p for source in arguments.photos for p in _list_photos(source)])
    _check_output_directory(arguments.output)
    weights = [weights_file(arguments.weights)] if arguments.weights else []
    model = models.load(weights[0]) if weights else models.load_pretrained()
    directories = ResultDirectories(arguments.output, [*names, *weights])
    options = {n: getattr(arguments, n) for n in ("focal_pixels", "focal_35mm", "min_score")}
    failed = False
    for photo, name in names.items():
        try:
            scene = reconstruct(photo, model=model, **options)
            directory = directories.save(scene, photo, name)
        except (OSError, RuntimeError, ValueError) as error:
            report("error", describe(error))
            failed = True
            continue
        if directory.name != name:
            report(
                "warning",
                f"{arguments.output / name} is not known to hold the results of {photo}, and is "
                f"kept; they are in {directory}",
            )
        objects = ", ".join(scene.names) or "no objects"
        focal = f"focal length {scene.K[0, 0, 0]:.0f} px, {scene.focal_source}"
        print(printable(f"{directory}: {objects} ({focal})"), flush=True)
    return int(failed)


def _check_output_directory(output: Path) -> None:
    """Check that `output` can be created and written, without creating it."""
    existing = next(path for path in (output, *output.parents) if path.exists())
    if not existing.is_dir():
        raise ValueError(f"{existing} is a file, and --output must name a directory")
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(output)) from None


def _list_photos(source: Path) -> list[Path]:
    if not source.is_dir():
        source.stat()
        return [source]
    suffixes = [suffix for suffix, kind in Image.registered_extensions().items() if kind in FORMATS]
    files = sorted(file for file in source.glob("[!.]*") if file.is_file())
    photos = [file for file in files if file.suffix.lower() in (*suffixes, ".mpo", *_UNREADABLE)]
    if not photos:
        raise ValueError(f"{source} holds no photos")
    return photos
