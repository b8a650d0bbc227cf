"""A 3D view to turn with the mouse, drawn by Plotly in one page that needs no network."""

import html
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from geomrecon._checks import check_tensor
from geomrecon._files import PathLike, write_atomically
from geomrecon._pytorch3d import Meshes
from geomrecon.geometry import affine
from geomrecon.geometry.meshes import pack
from geomrecon.ops import voxels_to_meshes
from geomrecon.viz.images import Colors, palette
from geomrecon.viz.views import Up, upright_axes

type Drawable = Meshes | Tensor

# A unit vector in the scene's axes. Its parts differ, so each side of a cube gets its own shade.
_LIGHT = (0.2, -0.52, 0.83)
_AMBIENT = 0.45

_PAGE = """<!doctype html>
<html lang="en" style="height: 100%">
<head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title><link rel="icon" href="data:,"></head>
<body style="height: 100%; margin: 0; overflow: hidden; background: white">{plot}</body>
</html>
"""


class Viewer:
    """Shapes in one scene: drag to turn, scroll to zoom, click a name to hide its shape.

    It shows itself as the last value of a notebook cell. It needs the `viewer` extra.

    Args:
        shapes: A shape, or a dictionary from name to shape. A shape is `Meshes`, (B, D, H, W)
            voxels (drawn above 0.5) or (B, P, 3) points.
        title: Shown above the scene.
        colors: One colour or one for each item, as names or `"#rrggbb"`.
        up: `"y"`, `"-y"` (a camera's frame) or `"z"`.

    Attributes:
        figure: The Plotly figure, to adjust or add to.

    Example:
        >>> from pytorch3d.utils import ico_sphere
        >>> viewer = Viewer({"coarse": ico_sphere(0), "fine": ico_sphere(2)}, title="Spheres")
        >>> [trace.name for trace in viewer.figure.data]
        ['coarse', 'fine']
    """

    def __init__(
        self,
        shapes: Drawable | Mapping[str, Drawable],
        *,
        title: str = "",
        colors: Colors = None,
        up: Up = "y",
    ) -> None:
        try:
            from plotly.graph_objects import Figure
        except ImportError as error:
            raise ImportError(
                "the interactive view needs Plotly: run `pip install plotly`, or install "
                "geomrecon's `viewer` extra"
            ) from error

        # Plotly turns about its own z, so its axes are our right, back and top.
        right, top, front = torch.tensor(upright_axes(up), device="cpu")
        signs = torch.stack([right, -front, top]).sum(1)
        order = [int(axis.abs().argmax()) for axis in (right, front, top)]
        axes = {
            f"{theirs}axis": {"title": "xyz"[ours], "autorange": True if sign > 0 else "reversed"}
            for theirs, ours, sign in zip("xyz", order, signs, strict=True)
        }
        named = shapes if isinstance(shapes, Mapping) else {"shape": shapes}
        items = [item for name, shape in named.items() for item in _items(str(name), shape)]
        traces = [
            _trace(name, verts[:, order], faces, color)
            for (name, verts, faces), color in zip(items, palette(colors, len(items)), strict=True)
        ]
        camera = {"eye": {"x": 1.25, "y": -1.8, "z": 0.8}}
        layout = {
            "title": {"text": _as_text(title)},
            "template": "plotly_white",
            "margin": {"l": 0, "r": 0, "b": 0, "t": 48 if title else 0},
            "showlegend": len(traces) > 1 or named is shapes,
            "legend": {"x": 0.01, "y": 0.98},
            "scene": {**axes, "aspectmode": "data", "dragmode": "turntable", "camera": camera},
        }
        self.title = title
        self.figure = Figure(traces, layout)

    def html(self) -> str:
        """The whole page, with Plotly's script (about 5 MB) inside it."""
        plot = self.figure.to_html({"displaylogo": False}, include_plotlyjs=True, full_html=False)
        return _PAGE.format(title=html.escape(self.title or "3D view"), plot=plot)

    def save(self, path: PathLike) -> None:
        """Write the page. A failure leaves the old file whole."""
        write_atomically(path, self.html().encode())

    def _repr_html_(self) -> str:
        page = html.escape(self.html())
        return f'<iframe srcdoc="{page}" style="width: 100%; height: 520px; border: 0"></iframe>'


def _as_text(text: str) -> str:
    """Plotly reads tags, entities and $maths$ in its labels."""
    return html.escape(text, quote=False).replace("$", "&#36;")


def _items(name: str, shape: Drawable) -> Iterator[tuple[str, Tensor, Tensor | None]]:
    """The name, vertices and faces of each item of a batch. Points have no faces."""
    parts: list[tuple[Tensor, Tensor | None]]
    if isinstance(shape, Tensor) and shape.ndim != 4:
        check_tensor(f"the points {name!r}", shape, ("B", "P", 3))
        parts = [(points, None) for points in shape]
    else:
        meshes = voxels_to_meshes(shape) if isinstance(shape, Tensor) else shape
        parts = [*pack(meshes, repr(name)).split()]
    for item, part in enumerate(parts):
        yield name if len(parts) == 1 else f"{name} {item}", *part


def _trace(
    name: str, verts: Tensor, faces: Tensor | None, color: tuple[int, ...]
) -> dict[str, Any]:
    verts = verts.detach().cpu().double()
    x, y, z = verts.numpy().T
    trace = {"name": _as_text(name), "x": x, "y": y, "z": z, "showlegend": True}
    trace["hoverinfo"] = "skip"
    # Given no faces, Plotly would make some up.
    if faces is None or len(faces) == 0:
        marker = {"size": 2, "color": f"rgb{color}"}
        return {**trace, "type": "scatter3d", "mode": "markers", "marker": marker}
    # Plotly's own light depends on the winding and the scene's size, and can leave a shape flat.
    a, b, c = verts[faces.cpu()].unbind(1)
    normals = affine.unit(torch.linalg.cross(b - a, c - a), 1).nan_to_num(0)
    shadow = tuple(round(_AMBIENT * channel) for channel in color)
    look = {
        "intensity": (255 * (normals @ normals.new_tensor(_LIGHT)).abs()).byte().numpy(),
        "intensitymode": "cell",
        "cmin": 0,
        "cmax": 255,
        "colorscale": [f"rgb{shadow}", f"rgb{color}"],
        "showscale": False,
        "lighting": {"ambient": 1, "diffuse": 0, "specular": 0, "fresnel": 0},
    }
    i, j, k = faces.int().cpu().numpy().T
    return {**trace, **look, "type": "mesh3d", "i": i, "j": j, "k": k}
