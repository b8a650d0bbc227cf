"""Compiles the Triton kernels for named GPUs, from the launches that the layers make."""

from unittest.mock import patch

import torch

from geomrecon import project_voxels, snap_vertices
from tests.shapes import bumpy_sphere, noisy_normals, random_camera, random_pose


def compile_all(*architectures):
    """Yields `kernel:target` for each binary. No GPU is needed, and no kernel runs."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource
    from triton.runtime.jit import mangle_type

    launches = []

    def record(kernel, *arguments, grid, warmup, **options):
        values = dict(zip(kernel.arg_names, arguments, strict=False))
        if "statuses" in values:
            values["statuses"].zero_()
        constants = {name: options.pop(name) for name in kernel.arg_names[len(arguments) :]}
        signature = {
            parameter.name: "constexpr"
            if parameter.is_constexpr
            else parameter.annotation_type or mangle_type(values[parameter.name])
            for parameter in kernel.params
        }
        pointers = [place for place, value in enumerate(arguments) if torch.is_tensor(value)]
        aligned = {(place,): [["tt.divisibility", 16]] for place in pointers}
        launches.append((ASTSource(kernel, signature, constants, aligned), options))

    with (
        patch.object(triton.JITFunction, "run", record),
        patch("geomrecon._kernels.registry.body_name", return_value="triton"),
    ):
        _call_the_layers()
    for source, options in launches:
        for architecture in architectures:
            binary = triton.compile(source, GPUTarget("cuda", architecture, 32), options)
            assert binary.asm["cubin"]
            yield f"{source.name}:sm_{binary.metadata.target.arch}"


def _call_the_layers():
    """Between them, these calls take each compile-time branch."""
    volume = {"reduce": "alpha", "depth_range": (1, 4), "num_samples": 9}
    for dtype, options in ((torch.float32, {}), (torch.float64, volume)):
        voxels, pose = torch.rand(1, 3, 3, 3, dtype=dtype).requires_grad_(), random_pose(1)
        pose.translation.requires_grad_()
        camera = random_camera(orthographic=bool(options))
        project_voxels(voxels, pose, camera, **options).sum().backward()
    verts, faces = bumpy_sphere(0, dtype=torch.float32)
    snap_vertices(verts.requires_grad_(), faces, noisy_normals(20, verts.dtype)).sum().backward()
