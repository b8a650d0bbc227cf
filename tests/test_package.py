"""What importing the package loads, and what it says when PyTorch3D does not."""

import pytest

import geomrecon
from tests.isolated import run_python


def test_every_public_name_resolves():
    for name in dir(geomrecon):
        assert getattr(geomrecon, name) is not None
    with pytest.raises(AttributeError, match="no attribute 'Posse'"):
        geomrecon.Posse  # noqa: B018


def test_every_public_name_has_an_example():
    packages = [getattr(geomrecon, name) for name in geomrecon._SUBPACKAGES]
    public = [getattr(package, name) for package in packages for name in package.__all__]
    assert [each for each in public if callable(each) and ">>>" not in (each.__doc__ or "")] == []


@pytest.mark.parametrize(
    ("package", "missing", "extra"),
    [
        ("testing", "hypothesis", "testing"),
        ("scenes", "safetensors", "models"),
        ("training", "lightning", "training"),
    ],
)
def test_a_missing_extra_is_named(package, missing, extra):
    script = f"""
import sys
sys.modules["{missing}"] = None
try:
    import geomrecon.{package}
except ImportError as error:
    print(error)
"""
    assert f"`{extra}` extra" in run_python(script)


def test_lazy_import_reports_an_attribute_error_as_its_cause(monkeypatch):
    def import_broken_module(name):
        raise AttributeError("module 'dependency' has no attribute 'removed'")

    monkeypatch.setattr("geomrecon._extras.import_module", import_broken_module)
    for name in (*geomrecon.__all__, *geomrecon._SUBPACKAGES):
        with pytest.raises(ImportError, match="'dependency' has no attribute 'removed'") as caught:
            geomrecon.__getattr__(name)
        assert isinstance(caught.value.__cause__, AttributeError)


def test_lazy_metrics_import_reports_an_attribute_error_as_its_cause(monkeypatch):
    lazy_names = set(geomrecon.metrics.__all__) - set(vars(geomrecon.metrics))
    monkeypatch.setattr("geomrecon._extras.import_module", lambda name: name.removed)
    with pytest.raises(ImportError, match="has no attribute 'removed'"):
        getattr(geomrecon.metrics, min(lazy_names))


def test_importing_loads_no_torch_and_a_layer_loads_nothing_above_it():
    script = """
import sys, geomrecon
print("torch" in sys.modules)
import torch
with torch.inference_mode():
    from geomrecon import Camera, Pose, VoxelProjector
pose = Pose(torch.ones(1, 4, requires_grad=True), torch.ones(1, 3))
VoxelProjector()(torch.ones(1, 2, 2, 2), pose, Camera.from_fov(90, (4, 4))).sum().backward()
heavy = {"geomrecon.io", "geomrecon.viz", "geomrecon.data", "torch._dynamo", "pytorch3d.renderer"}
print(sorted(heavy & set(sys.modules)))
"""
    assert run_python(script).split() == ["False", "[]"]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("ModuleNotFoundError('gone', name='pytorch3d')", "is not installed"),
        ("ImportError('undefined symbol: _ZN3c10')", "built for another version (undefined symbol"),
    ],
)
def test_a_missing_or_mismatched_pytorch3d_names_both_routes(tmp_path, fault, cause):
    (tmp_path / "pytorch3d.py").write_text(f"raise {fault}")
    script = "try:\n from geomrecon import Pose\nexcept ImportError as error:\n print(error)"
    message = run_python(script, tmp_path)
    assert cause in message
    assert "from source" in message
    assert "prebuilt" in message
