"""Joint noise: its likelihood against SciPy's and against integration, and its samples against its likelihood."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from revive.model.correlation import as_loadings, first_loadings, fitted_loadings
from revive.model.distributions import Atoms, Bounds, Categorical, Copula, Joint, Mixture, Normal, Wrapped
from revive.model.nodes.base import masked_mean

LOADINGS = torch.tensor([[2.0], [-1.5]])
BOUNDS = Bounds(torch.tensor([-0.5, -math.inf]), torch.tensor([1.5, 0.8]))
ATOMS = Atoms(torch.tensor([[0.0, 1.5], [-0.3, math.inf]]), torch.tensor([[True, True], [True, False]]))


def marginals(kind):
    if kind.startswith("normal"):
        return Normal(torch.tensor([0.2, 0.1]), torch.tensor([0.6, 0.9]), BOUNDS if "bounds" in kind else None)
    parts = [[-0.6, 0.9], [0.0, 0.4]], [[0.2, 0.4], [0.8, 0.15]], [[0.3, 0.0], [0.0, -0.5]]
    atoms = (ATOMS, torch.tensor([[-0.5, -1.0], [0.0, 0.0]])) if "atoms" in kind else ()
    return Mixture(*map(torch.tensor, parts), BOUNDS if "bounds" in kind else None, *atoms)


KINDS = ["normal", "normal, bounds", "mixture", "mixture, bounds", "mixture, atoms", "mixture, bounds, atoms"]


def support(kind, column):
    """Points and their weights: midpoints of small intervals, and each mass with a weight of 1."""
    ends = (float(BOUNDS.low[column]), float(BOUNDS.high[column])) if "bounds" in kind else (-math.inf, math.inf)
    masses = {end for end in ends if math.isfinite(end)}
    masses |= set(ATOMS.values[column][ATOMS.active[column]].tolist()) if "atoms" in kind else set()
    cuts = sorted({max(ends[0], -5.0), min(ends[1], 5.0), *masses})
    edges = np.unique(np.concatenate([np.linspace(*pair, 120) for pair in itertools.pairwise(cuts)]))
    return np.append((edges[1:] + edges[:-1]) / 2, [*masses]), np.append(np.diff(edges), [1.0] * len(masses))


def integrated(kind):
    (first, across), (second, down) = support(kind, 0), support(kind, 1)
    grid = torch.tensor(np.stack(np.meshgrid(first, second, indexing="ij"), -1), dtype=torch.float32)
    joint = Copula(marginals(kind), LOADINGS).map(lambda each: each.expand(*grid.shape[:2], *each.shape))
    return joint, grid, joint.log_prob(grid).exp().double().numpy() * np.outer(across, down)


def drawn(distribution, count=200_000):
    return distribution.map(lambda each: each.expand(count, *each.shape)).sample(torch.Generator().manual_seed(0))


def covariance(loadings, scale):
    joint = np.eye(len(loadings)) + (loadings.double() @ loadings.double().T).numpy()
    size = scale.double().numpy() / np.sqrt(joint.diagonal())
    return joint * np.outer(size, size)


@pytest.mark.parametrize("kind", KINDS)
def test_it_integrates_to_one_and_to_each_columns_own_distribution(kind):
    joint, grid, probabilities = integrated(kind)
    assert probabilities.sum() == pytest.approx(1, abs=3e-3)
    own = joint.column_log_prob(grid).exp().numpy()
    assert np.abs(probabilities.sum(1) - own[:, 0, 0] * support(kind, 0)[1]).sum() < 5e-3
    assert np.abs(probabilities.sum(0) - own[0, :, 1] * support(kind, 1)[1]).sum() < 5e-3


@pytest.mark.parametrize("kind", KINDS)
def test_samples_follow_the_likelihood(kind):
    _, grid, probabilities = integrated(kind)
    samples = drawn(Copula(marginals(kind), LOADINGS))
    for event in (
        lambda x: x[..., 0] * x[..., 1],
        lambda x: torch.sin(3 * x[..., 0] + 2 * x[..., 1]),
        lambda x: (x[..., 0] == -0.5) & (x[..., 1] == 0.8),
        lambda x: (x[..., 0] == 0) & (x[..., 1] == -0.3),
        lambda x: (x[..., 0] == 1.5) * x[..., 1],
    ):
        assert float(event(samples).double().mean()) == pytest.approx(
            (event(grid).numpy() * probabilities).sum(), abs=5e-3
        )


@given(st.integers(2, 12), st.integers(1, 4), st.integers(0, 10_000), st.sampled_from([0.3, 3.0, 100.0]))
@settings(max_examples=30, deadline=None, derandomize=True)
def test_normal_columns_with_blanks_are_a_multivariate_normal(width, rank, seed, size):
    generator = torch.Generator().manual_seed(seed)
    loc, scale = torch.randn(width, generator=generator), 0.1 + torch.rand(width, generator=generator)
    joint = Copula(Normal(loc, scale), size * torch.randn(width, rank, generator=generator))
    x, known = joint.sample(generator), (torch.rand(width, generator=generator) < 0.7) | (torch.arange(width) == 0)
    whole = covariance(joint.loadings, scale)
    expected = multivariate_normal(loc[known], whole[np.ix_(known, known)]).logpdf(x[known])
    found = (joint.column_log_prob(x) * known).sum() + joint.dependence(torch.where(known, x, 99.0), known)
    assert float(found) == pytest.approx(expected, abs=2e-3)
    assert float(joint.entropy()) == pytest.approx(multivariate_normal(loc, whole).entropy(), abs=1e-3)


@pytest.mark.parametrize("size", [0.7, 20.0])
@pytest.mark.parametrize("width", [2, 3, 4])
def test_several_cells_on_their_bounds_have_the_probability_of_that_corner(width, size):
    loc, scale, loadings = torch.linspace(0.1, 0.3, width), torch.ones(width), torch.full((width, 1), size)
    joint = Copula(Normal(loc, scale, Bounds(torch.zeros(width), torch.full((width,), math.inf))), loadings)
    expected = multivariate_normal(loc, covariance(loadings, scale), seed=0).cdf(np.zeros(width))
    assert float(joint.log_prob(torch.zeros(width)).exp()) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [0.0, 1.0, 1000.0])
def test_values_far_out_keep_finite_gradients(kind, size):
    x = torch.tensor([[-0.5, 0.8], [1.5, 0.8], [40.0, -60.0], [0.0, -0.3], [1.5, -90.0]])
    joint = Copula(marginals(kind), size * LOADINGS).map(lambda each: torch.stack([each] * len(x)).requires_grad_())
    for result in (joint.dependence(x), joint.rsample()):
        gradients = torch.autograd.grad(result.sum(), [joint.loadings, joint.marginals.loc, joint.marginals.scale])
        assert all(each.isfinite().all() for each in (result, *gradients))


def test_a_narrow_component_beside_a_wide_one_keeps_its_width():
    mixture = Mixture(torch.zeros(1, 2), torch.tensor([[0.002, 1.0]]), torch.tensor([[3.0, 0.0]]))
    scores = torch.linspace(-3, 3, 61)[:, None]
    each = mixture.map(lambda part: part.expand(61, *part.shape))
    assert torch.allclose(each.normal_scores(each.quantile(scores))[0], scores, atol=0.03)


def test_beside_a_category_and_on_a_circle():
    inner, x = Copula(Normal(torch.tensor([0.0, 0.95]), torch.full((2,), 0.1)), LOADINGS), torch.tensor([-0.1, 1.05])
    joint = Joint([Categorical(torch.zeros(2)), Wrapped(inner, 1)])
    assert float(joint.log_prob(torch.tensor([1, 0, -0.1, -0.95]))) == pytest.approx(
        float(inner.log_prob(x)) - math.log(2), 1e-4
    )


@pytest.mark.parametrize(("width", "rank"), [(2, 1), (4, 3), (20, 2)])
def test_loadings_in_closed_form_despite_blanks(width, rank):
    generator = torch.Generator().manual_seed(0)
    loadings, ones = 3 * torch.randn(width, rank, generator=generator), torch.ones(width)
    scores = drawn(Copula(Normal(0 * ones, ones), loadings), 20_000)[None, None]
    usable = torch.rand(scores.shape, generator=generator) < 0.8
    found = as_loadings(fitted_loadings(scores * usable, usable, masked_mean, rank))[0]
    assert np.abs(covariance(found, ones) - covariance(loadings, ones)).max() < 0.05
    assert np.abs(covariance(as_loadings(first_loadings(width, rank)), ones) - np.eye(width)).max() < 0.1
