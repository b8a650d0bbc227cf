import multiprocessing

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from geomrecon import nearest_points


def all_pairs(first, second):
    return (first.double()[:, None] - second.double()).square().sum(2)


def assert_exact(first, second):
    forth, back = nearest_points(first[None], second[None])
    squared = all_pairs(first, second)
    tolerance = 8 * torch.finfo(first.dtype).eps
    for found, table in ((forth, squared), (back, squared.T)):
        least = table.amin(1)
        chosen = table.gather(1, found.index.T)[:, 0]
        torch.testing.assert_close(chosen, least, rtol=tolerance, atol=0)
        torch.testing.assert_close(
            found.squared_distance[0].double(), least, rtol=tolerance, atol=0
        )


def on_sphere(count):
    return torch.nn.functional.normalize(torch.randn(count, 3), dim=1)


LAYOUTS = {
    "cloud": lambda count: torch.randn(count, 3),
    "surface": on_sphere,
    "speck at the centre": lambda count: 1e-3 * on_sphere(count),
    "speck below rounding": lambda count: 1e-7 * torch.randn(count, 3),
    "speck on the surface": lambda count: 1e-2 * torch.randn(count, 3) + torch.eye(3)[0],
    "half the size": lambda count: 0.45 * on_sphere(count) + 0.3,
    "far away": lambda count: on_sphere(count) + 1e4,
    "flat": lambda count: torch.rand(count, 3) * torch.tensor([1, 1, 0]),
    "line": lambda count: torch.rand(count, 1) * torch.tensor([0, 1, 0]),
    "lattice": lambda count: torch.randint(4, (count, 3)).float(),
    "one point": lambda count: torch.ones(count, 3),
    "neighbouring floats": lambda count: 1 + torch.randint(2, (count, 3)) * 2.0**-23,
    "every scale": lambda count: 2.0 ** torch.randint(-30, 30, (count, 3)).float(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_agrees_with_brute_force(body, layout, dtype):
    first = LAYOUTS[layout](1025).to(dtype)
    assert_exact(first, LAYOUTS[layout](700).to(dtype))
    assert_exact(first, on_sphere(700).to(dtype))


@given(st.integers(1, 100), st.integers(1, 100), st.sampled_from(list(LAYOUTS)))
def test_any_sizes(first_size, second_size, layout):
    assert_exact(LAYOUTS[layout](first_size), torch.randn(second_size, 3))


def test_sizes_that_are_shared_between_threads_agree_with_a_k_d_tree():
    from scipy.spatial import KDTree

    first, second = torch.randn(3, 20_000, 3).double(), torch.randn(3, 15_000, 3).double()
    for batch in (1, 3):
        forth, back = nearest_points(first[:batch], second[:batch])
        for item in range(batch):
            assert (forth.index[item].numpy() == KDTree(second[item]).query(first[item])[1]).all()
            assert (back.index[item].numpy() == KDTree(first[item]).query(second[item])[1]).all()


def test_ragged_sets_ignore_their_padding(body):
    first = [torch.randn(count, 3) for count in (40, 0, 7, 90)]
    second = [torch.randn(count, 3) for count in (3, 5, 0, 64)]
    padded = [
        torch.nn.utils.rnn.pad_sequence(sets, True, torch.nan).requires_grad_()
        for sets in (first, second)
    ]
    forth, back = nearest_points(
        *padded,
        first_lengths=torch.tensor([40, 0, 7, 90]),
        second_lengths=torch.tensor([3, 5, 0, 64]),
    )
    torch.testing.assert_close((forth, back), nearest_points(first, second))
    assert torch.equal(forth.index[0, :40], all_pairs(first[0], second[0]).argmin(1))
    assert (forth.index[0, 40:] == -1).all() and (forth.index[1:3] == -1).all()
    assert not forth.squared_distance[forth.index < 0].any()
    (forth.squared_distance.sum() + back.squared_distance.sum()).backward()
    for points in padded:
        assert points.grad.isfinite().all() and not points.grad[points.isnan()].any()


def test_one_set_broadcasts_on_either_side(body):
    many, one = torch.randn(3, 50, 3), torch.randn(1, 70, 3)
    expected = nearest_points(many, one.repeat(3, 1, 1))
    torch.testing.assert_close(nearest_points(many, one), expected)
    torch.testing.assert_close(nearest_points(one, many)[::-1], expected)


@pytest.mark.parametrize("shapes", [((0, 5), (0, 4)), ((0, 5), (1, 4)), ((2, 0), (2, 4))])
def test_nothing_to_search(body, shapes):
    first, second = (torch.randn(*shape, 3, requires_grad=True) for shape in shapes)
    forth, back = nearest_points(first, second)
    assert forth.index.shape == shapes[0] and (back.index == -1).all()
    back.squared_distance.sum().backward()
    assert first.grad.shape == first.shape and not second.grad.any()


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_non_finite_point_spoils_only_its_item(body, bad):
    first, second = torch.randn(2, 100, 3), torch.randn(2, 80, 3)
    clean = nearest_points(first, second)
    first[0, 57, 1] = bad
    for found, expected in zip(nearest_points(first, second), clean, strict=True):
        assert found.squared_distance[0].isnan().all() and (found.index[0] == -1).all()
        assert torch.equal(found.squared_distance[1], expected.squared_distance[1])


def test_distances_that_overflow_still_give_an_index(body):
    forth, _ = nearest_points((2 * torch.rand(1, 200, 3) - 1) * 3e38, torch.randn(1, 200, 3))
    assert (forth.index >= 0).all() and forth.squared_distance.isinf().all()


def test_gradients(body):
    def distances(first, second):
        return [found.squared_distance for found in nearest_points(first, second)]

    sets = [torch.randn(*shape, 3).double().requires_grad_() for shape in ((2, 6), (1, 5))]
    assert torch.autograd.gradcheck(distances, sets)
    assert torch.autograd.gradgradcheck(distances, sets)


def test_strided_and_half_inputs():
    first, second = torch.randn(1, 3, 120).mT[:, ::2].half(), torch.randn(1, 40, 3).double()
    forth, _ = nearest_points(first, second)
    assert forth.squared_distance.dtype == torch.float32
    assert torch.equal(forth.index[0], all_pairs(first[0], second[0]).argmin(1))


def test_bad_arguments_are_named():
    points = torch.zeros(2, 4, 3)
    with pytest.raises(ValueError, match="second must have shape"):
        nearest_points(points, torch.zeros(2, 4, 2))
    with pytest.raises(ValueError, match="first has 2, second has 3"):
        nearest_points(points, torch.zeros(3, 4, 3))
    for lengths in ([4, 5], [-1, 2]):
        with pytest.raises(ValueError, match="second_lengths must be from 0 to 4"):
            nearest_points(points, points, second_lengths=torch.tensor(lengths))
    with pytest.raises(ValueError, match="at most 16777216 points"):
        nearest_points(points[:1, :1].expand(1, 2**24 + 1, 3), points)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_search_after_its_parent():
    first, second = torch.randn(2, 1, 8000, 3)
    expected = nearest_points(first, second)[0].index.numpy()

    def child():
        torch.set_num_threads(1)  # as a DataLoader worker does
        assert (nearest_points(first, second)[0].index.numpy() == expected).all()

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
