"""A tape gives the very bits that the step gives, for any program, and does less work."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from revive.tape import keep_off_tape, record, scan
from revive.tape.loops import LEAST_STEPS

AWKWARD = [0.0, -0.0, 1e-40, 3e38, -1 / 3, torch.inf, -torch.inf, torch.nan]
OPERATIONS = [
    lambda a, b: a + b,
    lambda a, b: torch.sub(a, b, alpha=0.3),
    lambda a, b: a * b[:1],
    lambda a, b: a / b,
    lambda a, b: a / 0.7 + 1,
    lambda a, b: 0.1 - a,
    lambda a, b: -a.abs().square(),
    lambda a, b: a.clamp(-0.3, 0.1),
    lambda a, b: a.clamp(max=b),
    lambda a, b: a.relu(),
    lambda a, b: a.tanh() + b.exp(),
    lambda a, b: a.mT @ b,
    lambda a, b: torch.where((a > 0.1) & ~(b <= a) | a.isnan(), a, b),
    lambda a, b: torch.cat([a[:, :1], b[:, 1:]], -1),
    lambda a, b: (a.double() / 3 + b).float(),
    lambda a, b: a * (b != 0),
    lambda a, b: a * b[0, 0].double() + torch.ones_like(b),
    lambda a, b: a.sum(0, keepdim=True).expand_as(a),
    lambda a, b: a.sort(-1).values + b.cummax(0).values,
    lambda a, b: a.mT,
    lambda a, b: a.clone().mul_(b),
    lambda a, b: torch.zeros_like(a).add_(b),
    lambda a, b: torch.ones(a.shape) * 2 + a,
    lambda a, b: (a - torch.arange(len(a)) / 7).clamp(max=torch.ones(len(a), 1).cumsum(0)),
    lambda a, b: torch.baddbmm(b[None, :1], a[None], b[None], alpha=0.5)[0],
    lambda a, b: torch.baddbmm(torch.ones(len(a)).cumsum(0), a[None], b[None])[0],
    lambda a, b: F.pad(a[1:, 2:], (2, 0, 0, 1), value=0.3) + F.pad(b, (-1, 1)) + F.pad(a[:, 1:], (0, 1)),
    lambda a, b: F.silu(a) + F.softplus(b, 2),
]
places = st.integers(0, 50)


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


@settings(derandomize=True, deadline=None, max_examples=160)
@given(st.lists(st.tuples(st.sampled_from(OPERATIONS), places, places, st.booleans()), max_size=12), st.booleans())
def test_any_program_gives_the_same_bits_and_leaves_the_same_state(program, large):
    size = 70 if large else 5  # on either side of the size up to which NumPy computes

    def stepper():
        generator = torch.Generator().manual_seed(0)
        state = torch.randn(size, size, generator=generator)
        state.view(-1)[: len(AWKWARD)] = torch.tensor(AWKWARD)

        def step():
            values = [state, torch.randn(size, size, generator=generator)]
            for operation, first, second, written in program:
                values.append(operation(values[first % len(values)], values[second % len(values)]))
                if written:
                    state[-1] = values[-1][0].clone()
            return {"last": values[-1] * 1, "middle": values[len(values) // 2] * 1}

        return step, state

    (plain, expected), (step, found) = stepper(), stepper()
    first, tape = record(step)
    assert_same(first, plain())
    for _ in range(3):
        assert_same(tape(), plain())
    assert_same(found, expected)


def test_views_repeats_constants_and_unused_results_cost_no_call():
    x = torch.arange(4.0)

    def step():
        x.sin()
        return {"y": x.view(2, 2).T.exp() + x.view(2, 2).T.exp() + torch.ones(2).cumsum(0)}

    _, tape = record(step)
    x.zero_()
    assert (len(tape.calls), tape()["y"].tolist()) == (3, [[3, 4], [3, 4]])


def test_an_unused_draw_still_moves_its_generator():
    generator, twin = (torch.Generator().manual_seed(0) for _ in range(2))

    def step():
        torch.rand(3, generator=generator)
        return {}

    _, tape = record(step)
    tape()
    for _ in range(2):
        torch.rand(3, generator=twin)
    assert torch.equal(generator.get_state(), twin.get_state())


def test_a_long_chain_reuses_its_memory():
    x = torch.zeros(1024)

    def step():
        y = x
        for _ in range(100):
            y = y + 1
        return {"y": y}

    assert record(step, most_bytes=3 * x.nbytes)[1]()["y"][0] == 100
    assert record(step, most_bytes=x.nbytes)[1] is None


@pytest.mark.parametrize(
    "step",
    [
        lambda x: x * x.sum().item(),
        lambda x: x if x.any() else -x,
        lambda x: x[x > 0],
        lambda x: x.nonzero(),
        lambda x: x * torch.tensor([1.0, 2.0]),
    ],
)
def test_a_step_that_depends_on_values_is_taken_but_not_taped(step):
    x = torch.ones(2)
    results, tape = record(lambda: {"y": step(x)})
    assert tape is None
    assert_same(results["y"], step(x))


@torch.inference_mode()
def test_nor_is_one_with_a_view_that_copied():
    x = torch.ones(2, 2)
    assert record(lambda: {"y": x.T.reshape(4) + 1})[1] is None


@torch.no_grad()
def test_a_scan_whose_turn_cannot_be_taped_goes_on_without():
    made, carry = scan(lambda carry, _: ({"x": carry}, carry + carry.gt(-1).item()), torch.zeros(1, 1), {}, 60)
    assert (made["x"].tolist(), carry.item()) == ([list(range(60))], 60)


def swapping(calls):
    """Its carry's tensors change places, and it gives one of them out. It counts up to 3, and then acts otherwise."""

    def body(carry, row):
        calls.append(1)
        first, second, count = carry
        return {"first": first}, (second + row["u"] * (1 if count < 3 else 2), first, min(count + 1, 3))

    return body


def test_a_scan_from_a_tape_equals_the_loop():
    steps, calls = LEAST_STEPS + 20, []
    carry, inputs = (torch.zeros(2, 1, 3), torch.ones(2, 1, 3), 0), {"u": torch.rand(2, steps, 3)}
    expected = scan(swapping(calls), carry, inputs, steps)
    assert len(calls) == steps
    with torch.no_grad():
        assert_same(scan(swapping(calls), carry, inputs, steps), expected)
    assert len(calls) == steps + 5
    assert carry[0].count_nonzero() == 0


@torch.no_grad()
def test_a_scan_from_a_tape_can_be_interrupted_at_any_turn():
    left = iter(range(LEAST_STEPS))
    with pytest.raises(StopIteration):
        scan(lambda carry, _: ({"x": carry}, carry + 1), torch.zeros(1, 1), {}, 2 * LEAST_STEPS, check=left.__next__)


@torch.no_grad()
def test_a_scan_runs_every_turn_that_asks_for_that():
    calls = []

    def body(carry, row):
        keep_off_tape()
        calls.append(1)
        return {"x": carry}, carry + 1

    assert scan(body, torch.zeros(1, 1), {}, 2 * LEAST_STEPS)[1] == len(calls) == 2 * LEAST_STEPS
