import pytest
import torch
from scipy.spatial.transform import Rotation
from torch.autograd import gradcheck
from torch.testing import assert_close

from geomrecon import RotationBins


def as_scipy(quaternions):
    return Rotation.from_quat(quaternions.numpy(), scalar_first=True)


def seeded():
    return torch.Generator().manual_seed(1)


def test_fit_finds_24_clusters_whatever_the_signs():
    cube = torch.tensor(Rotation.create_group("O").as_quat(scalar_first=True))
    noisy = (cube.repeat(40, 1) + 0.005 * torch.randn(960, 4)) * torch.randn(960, 1).sign()
    bins = RotationBins.fit(noisy, generator=seeded())
    assert (cube @ bins.centres.T).abs().amax(1).min() > 0.99999
    assert torch.equal(bins.centres, RotationBins.fit(noisy, generator=seeded()).centres)


def test_the_residual_is_the_turn_from_the_nearest_centre():
    rotations = torch.randn(200, 4).double()
    bins = RotationBins.fit(rotations, generator=seeded())
    index, residual = bins.encode(rotations)
    turns = [as_scipy(centre).inv() * as_scipy(rotations) for centre in bins.centres]
    angles = torch.stack([torch.tensor(turn.magnitude()) for turn in turns])
    assert torch.equal(index, angles.argmin(0))
    assert_close(residual.norm(dim=1), angles.amin(0))
    assert (
        as_scipy(bins.decode(index, residual)).inv() * as_scipy(rotations)
    ).magnitude().max() < 1e-7
    assert torch.equal(bins.decode(index), bins.centres[index])


def test_gradients_are_right_at_a_zero_residual():
    bins, index = RotationBins(torch.randn(3, 4).double()), torch.arange(3)
    assert gradcheck(lambda x: bins.decode(index, x), torch.zeros(3, 3).double().requires_grad_())
    assert gradcheck(lambda x: bins.encode(x)[1], bins.centres.clone().requires_grad_())


def test_few_distinct_rotations_and_empty_batches():
    bins = RotationBins.fit(torch.eye(4)[:2].repeat(5, 1))
    assert len(bins) == 24
    assert bins.encode(torch.eye(4)[:2])[1].abs().max() < 1e-6
    assert bins.decode(*bins.encode(torch.zeros(0, 4))).shape == (0, 4)
    assert list(bins.state_dict()) == ["centres"]


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="index must be between 0 and 3, got -1"):
        RotationBins(torch.eye(4)).decode(torch.tensor([-1]))
    with pytest.raises(ValueError, match="none zero"):
        RotationBins.fit(torch.zeros(30, 4))


def test_a_model_cast_to_half_decodes_in_float32():
    assert RotationBins(torch.randn(3, 4)).half().decode(torch.tensor([1])).dtype == torch.float32
