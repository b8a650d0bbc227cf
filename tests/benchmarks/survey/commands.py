"""Each command in a new process, imports included."""

import subprocess
import sys
from itertools import count

from geomrecon import io, models, rasterize
from tests.benchmarks.survey.cases import Race, case, fresh, real_mesh, view
from tests.benchmarks.survey.models import model, photo, train_settings, written

_NUMBERS = count()


def command(name, usual, words):
    @case(f"geomrecon {name}", usual)
    def _(size):
        arguments = [str(word) for word in words(size)]

        def run():
            line = [word.replace("NEW", f"new{next(_NUMBERS)}") for word in arguments]
            subprocess.run(
                [sys.executable, "-m", "geomrecon", name, *line], check=True, capture_output=True
            )

        return Race(run)


def cues(size):
    meshes, camera = fresh([real_mesh(size)]), view(size.side(32, 256))
    io.save_mesh("mesh.obj", meshes)
    io.save_normal_map("normals.png", rasterize(meshes, camera).normals)
    io.save_camera("camera.json", camera)
    return "mesh.obj", "normals.png", "camera.json", "-o", "out.obj"


def weights(size):
    models.save("scene.safetensors", model("scene"))
    return "scene.safetensors", "-c", "cpu", "-s", f"data.rooms={{test: {size(1, 4)}}}"


command("snap", "a mesh at 256²", cues)
command("refine", "a mesh at 256²", cues)
command("compare", "two meshes", lambda size: [cues(size)[0]] * 2)
command("voxelize", "a mesh", lambda size: [cues(size)[0], "-o", "out.binvox"])
command("reconstruct", "a JPEG of 5 megapixels", lambda size: [photo(size)])
command("rooms", "10 rooms", lambda size: ["NEW", "--train", size(1, 10), "--val=0", "--test=0"])
command("check", "4 rooms at 256×192", lambda size: [written(size)])
command("train", "5 steps of 2 rooms", lambda size: ["NEW", "--set", *train_settings(size)])
command("evaluate", "scene, on 4 rooms", weights)
