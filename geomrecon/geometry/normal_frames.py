"""Normal maps between the frames that estimators and renderers use."""

from torch import Tensor

from geomrecon._checks import as_float, check_choice

# What each frame's x, y and z are multiplied by to give ours.
NORMAL_FRAMES = {
    "opencv": (1, 1, 1),
    "pytorch3d": (-1, -1, 1),
    "opengl": (1, -1, -1),
    "omnidata": (1, 1, 1),
    "marigold": (1, -1, -1),
    "dsine": (-1, -1, -1),
}


def convert_normals(normal_map: Tensor, source: str, target: str = "opencv") -> Tensor:
    """Express a (B, 3, H, W) normal map in another frame; by default ours, which is OpenCV's.

    | frame | x | y | z | a wall facing the camera |
    | --- | --- | --- | --- | --- |
    | `"opencv"`, `"omnidata"` | right | down | forward | (0, 0, −1) |
    | `"pytorch3d"` | left | up | forward | (0, 0, −1) |
    | `"opengl"`, `"marigold"` | right | up | backward | (0, 0, 1) |
    | `"dsine"` | left | up | backward | (0, 0, 1) |

    Values are components from −1 to 1, not colours. Zero, which means unknown, stays zero.

    Example:
        >>> import torch
        >>> wall = torch.tensor([0.0, 0.0, 1.0]).view(1, 3, 1, 1)
        >>> convert_normals(wall, "opengl")[0, 2]
        tensor([[-1.]])
    """
    normal_map = as_float("normal_map", normal_map, ("B", 3, "H", "W"))
    check_choice("source", source, tuple(NORMAL_FRAMES))
    check_choice("target", target, tuple(NORMAL_FRAMES))
    signs = [a * b for a, b in zip(NORMAL_FRAMES[source], NORMAL_FRAMES[target], strict=True)]
    return normal_map * normal_map.new_tensor(signs).view(3, 1, 1)
