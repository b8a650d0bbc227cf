import pytest
import torch

from geomrecon import convert_normals


@pytest.mark.parametrize(
    ("frame", "right_up_and_toward_the_camera"),
    [
        ("opencv", [1, -2, -3]),
        ("pytorch3d", [-1, 2, -3]),
        ("opengl", [1, 2, 3]),
        ("omnidata", [1, -2, -3]),
        ("marigold", [1, 2, 3]),
        ("dsine", [-1, 2, 3]),
    ],
)
def test_convert_normals_preserves_direction(frame, right_up_and_toward_the_camera):
    theirs = torch.tensor(right_up_and_toward_the_camera).float().view(1, 3, 1, 1)
    ours = convert_normals(theirs, frame)
    assert ours.flatten().tolist() == [1, -2, -3]
    assert torch.equal(convert_normals(ours, "opencv", frame), theirs)


def test_convert_normals_lists_valid_frames():
    with pytest.raises(ValueError, match=r"source must be one of .*'opengl'.* got 'gl'"):
        convert_normals(torch.zeros(1, 3, 2, 2), "gl")
