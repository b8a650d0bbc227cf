import html
import io
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from pytorch3d.structures import join_meshes_as_batch
from pytorch3d.utils import ico_sphere

from geomrecon.viz import Viewer

NAME = '</script><b>Stühl</b> &amp; $x$ "1"'
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
]


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on the PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=FLAGS)
        page = browser.new_page(offline=True, viewport={"width": 500, "height": 400})
        page.set_default_timeout(120_000)
        yield page
        browser.close()


def reds(page):
    """The brightness of each pure red pixel below the legend, and 0 for the others."""
    pixels = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB"))[100:]
    return pixels[..., 0] * ~pixels[..., 1:].any(2)


def test_the_page_draws_offline_turns_and_keeps_names_as_text(page, tmp_path):
    path = tmp_path / "view.html"
    Viewer({NAME: torch.ones(1, 2, 2, 2)}, title=NAME, colors="red").save(path)
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", errors.append)
    page.goto(path.as_uri())
    page.wait_for_selector("canvas")
    assert page.title() == page.text_content(".gtitle") == page.text_content(".legendtext") == NAME

    first = reds(page)
    assert (np.bincount(first[first > 0]) > 500).sum() == 3  # a shade for each side in view
    page.mouse.move(250, 250)
    page.mouse.down()
    page.mouse.move(350, 250, steps=2)
    page.mouse.up()
    assert (reds(page) != first).sum() > 2000
    assert requests == [path.as_uri()] and not errors


def test_each_item_is_a_trace():
    meshes = join_meshes_as_batch([ico_sphere(0), ico_sphere(1)])
    shapes = {"mesh": meshes, "points": torch.rand(1, 5, 3), "empty": torch.zeros(1, 2, 2, 2)}
    assert [(trace.name, trace.type, len(trace.x)) for trace in Viewer(shapes).figure.data] == [
        ("mesh 0", "mesh3d", 12),
        ("mesh 1", "mesh3d", 42),
        ("points", "scatter3d", 5),
        ("empty", "scatter3d", 0),
    ]


@pytest.mark.parametrize("up", ["y", "-y", "z"])
def test_the_axes_are_upright_and_not_mirrored(up):
    scene = Viewer(ico_sphere(0), up=up).figure.layout.scene
    shown = np.zeros((3, 3))
    for row, axis in zip(shown, (scene.xaxis, scene.yaxis, scene.zaxis), strict=True):
        row["xyz".index(axis.title.text)] = -1 if axis.autorange == "reversed" else 1
    assert np.linalg.det(shown) == 1
    assert shown[2, "xyz".index(up[-1])] == (-1 if up == "-y" else 1)


def test_a_notebook_gets_the_page_in_a_frame():
    before, framed, after = Viewer(ico_sphere(0), title=NAME)._repr_html_().split('"', 2)
    assert before == "<iframe srcdoc=" and after.endswith("></iframe>") and len(after) < 100
    assert f"<title>{html.escape(NAME)}</title>" in html.unescape(framed)


def test_refuses_what_is_no_shape():
    with pytest.raises(ValueError, match="the points 'cloud' must have shape"):
        Viewer({"cloud": torch.rand(5, 3)})
    with pytest.raises(TypeError, match="'chair' must be a Meshes"):
        Viewer({"chair": "chair.obj"})
