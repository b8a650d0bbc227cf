"""Datasets, all giving one `Sample` type."""

from geomrecon.data.batch import Batch, collate
from geomrecon.data.checking import draw_sample, find_misfits
from geomrecon.data.folder import SceneFolder
from geomrecon.data.pix3d import Pix3D
from geomrecon.data.resizing import resize_sample
from geomrecon.data.rooms import Rooms
from geomrecon.data.sample import Sample
from geomrecon.data.writing import write_folder

__all__ = [
    "Batch",
    "Pix3D",
    "Rooms",
    "Sample",
    "SceneFolder",
    "collate",
    "draw_sample",
    "find_misfits",
    "resize_sample",
    "write_folder",
]
