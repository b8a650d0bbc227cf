"""From a photo to a 3D scene, in one call. It needs the `models` extra."""

from geomrecon._extras import needs_extra

with needs_extra("models"):
    from geomrecon.scenes.inference import reconstruct
    from geomrecon.scenes.reconstruction import Reconstruction

__all__ = ["Reconstruction", "reconstruct"]
