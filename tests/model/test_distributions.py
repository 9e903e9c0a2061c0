import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from torch import inf, tensor
from torch.testing import assert_close

from revive.model.distributions import Atoms, Bounds, Categorical, DiscreteLogistic, Joint, Mixture, Normal

# Four columns: two bounds, a low one, a high one, none.
BOUNDS = Bounds(tensor([-1.0, -1, -inf, -inf]), tensor([1.0, inf, 1, inf]))
ATOMS = Atoms(
    tensor([[-1.0, 1, 0.25], [-1, inf, 0], [-inf, 1, 0], [0, 0, 0.25]]),
    tensor([[True, True, True], [True, False, False], [False, False, False], [False, False, True]]),
)
NUM = tensor([1, 2, 5, 12])


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def examples(batch=(), dtype=torch.float32, device="cpu"):
    generator = seeded()

    def draw(*shape, low=-1.3, high=1.3):
        values = torch.empty(*batch, *shape).uniform_(low, high, generator=generator)
        return values.to(device, dtype).requires_grad_()

    def spreads(*shape):
        return draw(*shape, low=0.2, high=0.9)

    bounds = Bounds(*(bound.to(device, dtype) for bound in BOUNDS))
    atoms = Atoms(ATOMS.values.to(device, dtype), ATOMS.active.to(device))
    parts = {
        "normal": Normal(draw(4), spreads(4), None),
        "censored": Normal(draw(4), spreads(4), bounds),
        "mixture": Mixture(draw(4, 3), spreads(4, 3), draw(4, 3), None),
        "censored mixture": Mixture(draw(4, 3), spreads(4, 3), draw(4, 3), bounds),
        "atoms": Mixture(draw(4, 2), spreads(4, 2), draw(4, 2), None, atoms, draw(4, 3)),
        "censored atoms": Mixture(draw(4, 2), spreads(4, 2), draw(4, 2), bounds, atoms, draw(4, 3)),
        "logistic": DiscreteLogistic(draw(4), spreads(4), NUM.to(device), 12),
        "categorical": Categorical(draw(4)),
    }
    return parts | {"joint": Joint(parts.values())}


NAMES = list(examples())
every_kind = pytest.mark.parametrize("name", NAMES)


def parameters(distribution):
    found = []
    distribution.map(lambda parameter: found.append(parameter) or parameter)
    return found


def repeated(distribution, times):
    return distribution.map(lambda parameter: parameter.expand(times, *parameter.shape))


def integrate(distribution, column):
    """Points that cover a column, each with its log-probability and the mass that it stands for."""
    low, high = (
        bound[column].item() for bound in distribution.bounds or (torch.full((4,), -inf), torch.full((4,), inf))
    )
    masses = {bound for bound in (low, high) if math.isfinite(bound)}
    if getattr(distribution, "atoms", None):
        masses |= set(ATOMS.values[column][ATOMS.active[column]].tolist())
    edges = torch.linspace(max(low, -9), min(high, 9), 20_001, dtype=torch.float64)
    x = torch.cat([tensor(sorted(masses)), (edges[1:] + edges[:-1]) / 2])
    log_prob = distribution.column_log_prob(x[:, None].expand(-1, 4))[:, column]
    return x, log_prob, log_prob.exp() * torch.cat([torch.ones(len(masses)), edges.diff()])


@pytest.mark.parametrize("name", NAMES[:6])
def test_likelihoods_integrate_to_one_and_to_the_stated_moments(name):
    distribution, entropy = examples(dtype=torch.float64)[name], 0
    for column in range(4):
        x, log_prob, mass = integrate(distribution, column)
        mean = (mass * x).sum()
        found = torch.stack([mass.sum(), mean, (mass * (x - mean) ** 2).sum().sqrt()])
        stated = torch.stack([tensor(1.0), distribution.mean[column], distribution.std[column]])
        assert_close(found, stated, atol=1e-6, rtol=0)
        entropy -= (mass * log_prob).sum()
    assert_close(distribution.entropy(), entropy, atol=3e-3 if isinstance(distribution, Mixture) else 1e-6, rtol=0)


@every_kind
def test_samples_have_the_stated_moments(name):
    distribution = examples()[name]
    x, log_prob = repeated(distribution, 40_000).sample_with_logprob(seeded())
    assert_close(x.mean(0), distribution.mean, atol=0.02, rtol=0)
    assert_close(x.std(0), distribution.std, atol=0.02, rtol=0)
    assert_close(-log_prob.mean(), distribution.entropy(), atol=4 * log_prob.std().item() / 200, rtol=0)
    assert log_prob.requires_grad
    assert not x.requires_grad


@every_kind
def test_shapes(name):
    distribution = examples((2, 3, 5))[name]
    width, columns = {"categorical": (4, 1), "joint": (32, 29)}.get(name, (4, 4))
    x = distribution.sample()
    assert distribution.width == width
    for value in (x, distribution.mean, distribution.mode, distribution.std, distribution.point):
        assert value.shape == (2, 3, 5, width)
    assert distribution.consensus().shape == (3, 5, width)
    assert distribution.column_log_prob(x).shape == (2, 3, 5, columns)
    assert distribution.log_prob(x[0]).shape == distribution.entropy().shape == (2, 3, 5)
    assert_close(distribution.map(lambda parameter: parameter[1]).log_prob(x[1]), distribution.log_prob(x)[1])


@every_kind
def test_the_generator_alone_decides_samples(name):
    distribution, before = examples((50,))[name], torch.get_rng_state()
    assert distribution.sample(seeded()).equal(distribution.rsample(seeded()))
    assert not distribution.sample(seeded()).equal(distribution.sample(seeded(1)))
    assert torch.get_rng_state().equal(before)


@every_kind
def test_reparameterised_samples_and_points_pass_gradient(name):
    distribution = examples((20,))[name]
    distribution.sample()
    for gradient in torch.autograd.grad(distribution.rsample(seeded()).cumsum(-1).sum(), parameters(distribution)):
        assert gradient.any()
    for value in (distribution.mode, distribution.point):
        assert torch.autograd.grad(value.cumsum(-1).sum(), parameters(distribution)[0])[0].any()


@pytest.mark.parametrize("name", ["censored", "censored atoms", "categorical"])
def test_the_gradient_of_samples_averages_to_that_of_the_mean(name):
    distribution = examples()[name]
    sampled, exact = repeated(distribution, 40_000).rsample(seeded()).mean(0), distribution.mean
    gradients = [torch.autograd.grad(mean.cumsum(-1).sum(), parameters(distribution)) for mean in (sampled, exact)]
    assert_close(*gradients, atol=0.04, rtol=0)


def everything(distribution, x):
    moments = distribution.mean, distribution.mode, distribution.std, distribution.entropy()
    return *moments, distribution.consensus(), distribution.rsample(), distribution.log_prob(x)


def test_nothing_reads_a_value():
    distribution = examples((2, 3), device="meta")["joint"]
    assert all(value.is_meta for value in everything(distribution, distribution.sample()))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    loc=st.sampled_from([-1.0, 0, 0.25, 1]) | st.floats(-100, 100),
    x=st.sampled_from([-1.0, 0, 0.25, 1]) | st.floats(-100, 100),
    scale=st.sampled_from([1e-6, 1e-5, 1e-4, 1e-2, 1, 1e3]),
    logit=st.sampled_from([0.0, 200, -200]),
)
def test_values_and_gradients_are_finite_everywhere(loc, x, scale, logit):
    loc, x, scale, logit = (torch.full((1, 4), float(value), requires_grad=True) for value in (loc, x, scale, logit))
    locs, scales, logits = torch.stack([loc, -loc], -1), torch.stack([scale, scale + 1], -1), logit[..., None]
    mixture = Mixture(locs, scales, logits * tensor([1, -1]), BOUNDS, ATOMS, logits * tensor([1, 0, -1]))
    parts = [Normal(loc, scale, BOUNDS), mixture, DiscreteLogistic(loc, scale, NUM, 12)]
    distribution = Joint([*parts, Categorical(logit * tensor([1, 0, -1, 0]))])
    for value in everything(distribution, torch.cat([x, x, x, torch.eye(4)[:1]], -1)):
        gradients = torch.autograd.grad(value.sum(), [loc, x, scale, logit], retain_graph=True, materialize_grads=True)
        assert all(each.isfinite().all() for each in (value, *gradients))


def test_censored_normal_by_hand():
    half = Normal(torch.zeros(1), torch.full((1,), 2.0), Bounds(torch.zeros(1), tensor([inf])))
    assert half.mean.item() == pytest.approx(2 / math.sqrt(2 * math.pi))
    assert half.std.item() == pytest.approx(2 * math.sqrt(0.5 - 0.5 / math.pi))
    assert_close(half.log_prob(tensor([[-5.0], [0], [9e-7]])).exp(), torch.full((3,), 0.5))
    assert half.log_prob(tensor([2.0])).item() == pytest.approx(stats.norm.logpdf(2, scale=2))


def test_a_tiny_spread_leaves_the_mean_exact():
    loc = tensor([0.3, -7, 7, 123.456])
    assert Normal(loc, tensor(1e-5), BOUNDS).mean.equal(tensor([0.3, -1, 1, 123.456]))


@pytest.mark.parametrize("z", [3, -3, -7.9, -8, -8.1, -30, -300, -1e4, -1e6])
def test_the_far_tail_has_the_right_mass_and_slope(z):
    loc = tensor([-float(z)], requires_grad=True)
    log_mass = Normal(loc, torch.ones(1), Bounds(torch.zeros(1), tensor([inf]))).log_prob(torch.zeros(1))
    log_mass.backward()
    assert log_mass.item() == pytest.approx(stats.norm.logcdf(z), rel=1e-6, abs=1e-6 if z >= -8 else 0.015)
    assert -loc.grad.item() == pytest.approx(math.exp(stats.norm.logpdf(z) - stats.norm.logcdf(z)), rel=1e-3)


def test_atoms_by_hand():
    """A quarter each: a normal centred on the low bound, and atoms on that bound, inside and on the high bound."""
    atoms = Atoms(tensor([[0, 0.3, 50, 0.7]]), tensor([[True, True, True, False]]))
    bounds, zero = Bounds(tensor([0.0]), tensor([50.0])), torch.zeros(1, 1)
    mixture = Mixture(zero, zero + 1, zero, bounds, atoms, torch.zeros(1, 4))
    expected = tensor([0.375, 0.25, 0.25, 0.25, 0.25 * float(stats.norm.pdf(0.7))])
    assert_close(mixture.log_prob(tensor([[0], [0.3], [50], [51], [0.7]])).exp(), expected)
    x = repeated(mixture.map(torch.Tensor.requires_grad_), 20_000).rsample(seeded())
    assert_close((x == atoms.values).float().mean(0), tensor([0.375, 0.25, 0.25, 0]), atol=0.01, rtol=0)


def test_a_mixtures_mode_is_that_of_its_heaviest_part_or_atom():
    loc, atoms = tensor([[-2.0, 3]] * 2), Atoms(torch.ones(2, 1), tensor([[True], [False]]))
    mixture = Mixture(loc, torch.ones(2, 2), tensor([0.0, 1]), None, atoms, torch.full((2, 1), 2.0))
    assert mixture.mode.tolist() == [1, 3]


@pytest.mark.parametrize("num", [1, 2, 3, 12, 1000])
def test_logistic_masses_mode_and_samples(num):
    loc, scale = torch.linspace(-1.53, 1.51, 20)[:, None, None], tensor([0.01, 0.1, 0.5, 3])[:, None]
    distribution, values = (
        DiscreteLogistic(loc, scale, tensor([num]), num),
        torch.linspace(-1, 1, num).view(-1, 1, 1, 1),
    )
    edges = torch.cat([values[:1] - inf, (values[1:] + values[:-1]) / 2, values[:1] + inf]).double()
    expected = torch.from_numpy(stats.logistic.cdf(edges, loc, scale)).diff(dim=0).float()
    assert_close(distribution.column_log_prob(values).exp(), expected)
    assert_close(distribution.column_log_prob(distribution.mode).exp(), expected.amax(0))
    assert (distribution.sample(seeded()) - values).abs().amin(0).max() < 1e-6


def test_logistic_far_tail_by_hand():
    distribution = DiscreteLogistic(-torch.ones(1), tensor([1e-5]), tensor([3]), 3)
    assert_close(distribution.log_prob(tensor([[-1.0], [0], [1]])), tensor([0, -0.5e5, -1.5e5]))


def test_categorical_by_hand():
    distribution = Categorical(tensor([0.25, 0.75, 0]).log())
    assert_close(distribution.log_prob(torch.eye(3)).exp(), tensor([0.25, 0.75, 0]))
    assert distribution.entropy().item() == pytest.approx(0.562335)
    assert distribution.mode.tolist() == [0, 1, 0]
    assert not repeated(distribution, 10_000).sample(seeded())[:, 2].any()


def test_points_and_consensus_are_allowed_values():
    loc, scale = tensor([[-1.0], [-1], [1]]), torch.full((3, 1), 0.01)
    votes = Categorical(tensor([[0.6, 0.4], [0.6, 0.4], [0.01, 0.99]]).log())
    joint = Joint([Normal(loc, scale, None), DiscreteLogistic(loc, scale, tensor([3]), 3), votes])
    assert_close(joint.consensus(), tensor([-1 / 3, -1, 0, 1]))
    assert joint.point.tolist() == [[-1, -1, 1, 0], [-1, -1, 1, 0], [1, 1, 0, 1]]
