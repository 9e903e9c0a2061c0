"""Fits a polynomial NARX model by ridge regression, from Gram matrices in float64."""

from collections.abc import Callable

import torch
from torch import Tensor

from revive.dataset import STATISTICS_ROWS, Rows, Split
from revive.model.narx.features import Features
from revive.model.narx.polynomial import PolynomialNARX
from revive.model.nodes.base import NodeSetup

_CHUNK_CELLS = 2**22
_GRAM_WORK = 2e10  # multiplications for each member, beyond which rows are thinned out


def fit_narx(
    narx: PolynomialNARX, features: Features, setup: NodeSetup, ridge: float, training: Split, sample: Rows
) -> None:
    targets, constant = narx.weights.shape[-1], len(narx.term_ages) - 1
    training = training.only([setup.name, *setup.node.inputs])
    grams = grams_by_depth(narx, features, setup, training, lambda rows: features.change(rows, targets), features.lags)
    for depth, gram in enumerate(grams.unbind(1)):
        rows = gram[:, constant, constant]
        terms = [term for term, age in enumerate(narx.term_ages) if age <= depth]
        if not setup.settings.model.linear_start or rows.min() <= 2 * len(terms):
            terms = [constant]
        weights = solve(gram, terms, targets, ridge)
        std = (squared_errors(gram, terms, weights) / (rows - len(terms))[:, None]).sqrt()
        narx.residual_std[:, depth] = torch.where(rows[:, None] > len(terms), std, torch.nan).float()
        narx.weights[:, depth, terms] = weights.float()
        if setup.settings.cloning.effect_weight:
            _drop_wrong_signs(narx.weights[:, depth], _declared_signs(features, setup, targets), gram, terms, ridge)
        if depth and terms == [constant]:  # too few rows have this many lags, so the shorter model stands in
            narx.weights[:, depth] = narx.weights[:, depth - 1]
            narx.residual_std[:, depth] = narx.residual_std[:, depth - 1]
    # Where no row has all of the node's columns nothing was fitted, and the size of the target stands in.
    target = features.change(with_hidden_zero(sample, setup), targets).float()
    std = torch.where(narx.residual_std.isnan(), target.square().mean((1, 2)).sqrt()[:, None], narx.residual_std)
    # A member whose rows hold none of a column's rare jumps would otherwise call them impossible.
    narx.residual_std.copy_(torch.maximum(std, std.amax(0) / 10))


def solve(gram: Tensor, terms: list[int], targets: int, ridge: float) -> Tensor:
    """Ridge regression from the Gram matrix of [..., terms, 1, targets]. The last of `terms` is the constant."""
    chosen = gram[..., terms, :]
    square, rows = chosen[..., terms], chosen[..., -1, terms[-1]]
    penalty = ridge * rows[..., None] * (torch.arange(len(terms), device=gram.device) < len(terms) - 1) + 1e-12
    left, right = square + torch.diag_embed(penalty), chosen[..., -targets:]
    # One at a time: after `torch.set_num_threads`, MKL's batched solver fails or hangs on large systems.
    systems = zip(left.reshape(-1, *left.shape[-2:]), right.reshape(-1, *right.shape[-2:]), strict=True)
    return torch.stack([torch.linalg.solve(*system) for system in systems]).reshape(right.shape)


def squared_errors(gram: Tensor, terms: list[int], weights: Tensor) -> Tensor:
    """[..., targets]. The sums of squares that these weights leave on the rows behind `gram`."""
    chosen, targets = gram[..., terms, :], weights.shape[-1]
    total = gram.diagonal(dim1=-2, dim2=-1)[..., -targets:]
    return (total + (weights * (chosen[..., terms] @ weights - 2 * chosen[..., -targets:])).sum(-2)).clamp(min=0)


def lagged_features(features: Features, rows: Rows) -> tuple[Tensor, Tensor]:
    """The features of one-row windows, [M, 1, B, F], and how many earlier rows each knows, [M, 1, B]."""
    if not features.lags:
        return features.current(rows.window.values), torch.zeros_like(rows.window.valid, dtype=torch.long)
    lagged = features.lagged(rows, rows.past, rows.past + 1)
    return features.joined(rows.window.values, lagged), lagged.depth[..., 0]


def _declared_signs(features: Features, setup: NodeSetup, targets: int) -> list[tuple[int, int, int]]:
    """The term, the target column and the sign of each weight that the task's `effects` speak of."""
    task, scale, signs = setup.task, setup.scaling[setup.name], []
    for effect in task.effects:
        summed = task.nodes[effect.node].kind == "sum" and setup.name in task.nodes[effect.node].inputs
        # A state's effect on itself is partly in the baseline, not in these weights.
        if effect.cause in features.inputs and effect.cause != features.state and (summed or effect.node == setup.name):
            term = features.span(effect.cause)[0] + setup.scaling[effect.cause].raw_slots[effect.cause_column].start
            signs.append((term, scale.raw_slots[effect.column].start - (scale.width - targets), effect.sign))
    return signs


def _drop_wrong_signs(
    weights: Tensor, signs: list[tuple[int, int, int]], gram: Tensor, terms: list[int], ridge: float
) -> None:
    """Refits a column without each term whose weight has the wrong sign. The effect penalty later gives it a slope."""
    dropped: dict[tuple[int, int], set[int]] = {}
    for term, column, sign in signs:
        for member in torch.nonzero(sign * weights[:, term, column] < 0)[:, 0].tolist():
            dropped.setdefault((member, column), set()).add(term)
            kept = [each for each in terms if each not in dropped[member, column]]
            weights[member, :, column] = 0
            weights[member, kept, column] = solve(gram[member], kept, weights.shape[-1], ridge)[:, column].float()


def grams_by_depth(
    narx: PolynomialNARX,
    features: Features,
    setup: NodeSetup,
    training: Split,
    target_of: Callable[[Rows], Tensor],
    past: int,
) -> Tensor:
    """[M, lags + 1, S, S]. At depth d, the Gram matrix of the rows that know at least d earlier ones.

    `target_of` gives what is regressed, in float64, from one-row windows with `past` rows of history.
    """
    members, depths, terms, targets = narx.weights.shape
    size = terms + targets
    grams = narx.weights.new_zeros(members, depths, size, size, dtype=torch.float64)
    starts = training.evenly_spaced(max(STATISTICS_ROWS, int(_GRAM_WORK / size**2)), 1, rollout=False)
    cells = members * (size + (past + 1) * training.table.cells.shape[1])
    # Weighted rows come as copies, which are scaled here to count as much as their weights.
    share = None if training.weights is None else training.allowed @ training.weights / starts.shape[1]
    for chunk in starts.split(max(1, _CHUNK_CELLS // cells), 1):
        rows = with_hidden_zero(training.windows(chunk, 1, past), setup)
        (lagged, depth), window = lagged_features(features, rows), rows.window
        target = target_of(rows)
        design = torch.cat([narx.terms(lagged), torch.ones_like(target[..., :1]), target], -1)
        depth = torch.where(window.complete([*setup.node.inputs, setup.name]), depth, -1)
        for member in range(members):
            for known in depth[member][depth[member] >= 0].unique().tolist():
                block = design[member][depth[member] == known]
                grams[member, known] += block.T @ block
    grams = grams.flip(1).cumsum(1).flip(1)
    return grams if share is None else grams * torch.as_tensor(share).to(grams).view(-1, 1, 1, 1)


def with_hidden_zero(rows: Rows, setup: NodeSetup) -> Rows:
    """Hidden inputs as zeros, so that they get no weight."""
    hidden = [name for name in setup.node.inputs if name not in setup.observed]
    known = {name: rows.valid[..., None].expand(-1, -1, -1, setup.scaling[name].width) for name in hidden}
    zeros = {name: 0.0 * mask for name, mask in known.items()}
    return Rows(rows.values | zeros, rows.known | known, rows.valid, rows.past)
