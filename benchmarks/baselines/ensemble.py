"""The one-step Gaussian ensemble of PETS, MBPO and MOPO: what most users would train instead.

Five members of 4 x 200 units predict the standardised change of state, and five more clone the logged controller.
Each keeps its weights of lowest error on a held-out tenth of the rows.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from baselines.logs import Arrays, Log
from torch import Tensor, nn
from torch.nn.functional import silu, softplus

MEMBERS, WIDTH, DEPTH, BATCH = 5, 200, 4, 256


class Ensemble(nn.Module):
    def __init__(self, x: Tensor, y: Tensor) -> None:
        super().__init__()
        layers = list(pairwise([x.shape[1], *[WIDTH] * DEPTH, 2 * y.shape[1]]))
        self.weights = nn.ParameterList(torch.randn(MEMBERS, a, b) / (2 * a**0.5) for a, b in layers)
        self.biases = nn.ParameterList(torch.zeros(MEMBERS, 1, b) for _, b in layers)
        self.x_mean, self.x_std = x.mean(0), x.std(0).clamp(min=1e-6)
        self.y_mean, self.y_std = y.mean(0), y.std(0).clamp(min=1e-6)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """[member, row, input] to the mean and the standard deviation, in the log's units."""
        hidden = (x - self.x_mean) / self.x_std
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            hidden = torch.baddbmm(bias, silu(hidden) if depth else hidden, weight)
        mean, log_variance = hidden.chunk(2, -1)
        log_variance = -10 + softplus(0.5 - softplus(0.5 - log_variance) + 10)
        return self.y_mean + self.y_std * mean, self.y_std * (log_variance / 2).exp()


def fit_network(x: Tensor, y: Tensor, steps: int) -> Ensemble:
    network, order = Ensemble(x, y), torch.randperm(len(x))
    optimiser = torch.optim.AdamW(network.parameters(), 1e-3, weight_decay=5e-5)
    held, used = order[: len(x) // 10], order[len(x) // 10 :]
    lowest, kept = torch.full((MEMBERS,), np.inf), [weight.detach().clone() for weight in network.parameters()]
    for step in range(1, steps + 1):
        rows = used[torch.randint(len(used), (MEMBERS, BATCH))]
        mean, std = network(x[rows])
        optimiser.zero_grad()
        (((mean - y[rows]) / std).square() + 2 * std.log()).mean().backward()
        optimiser.step()
        if step % 250 == 0 or step == steps:
            with torch.no_grad():
                mean = network(x[held].expand(MEMBERS, -1, -1))[0]
                error = ((mean - y[held]) / network.y_std).square().mean((1, 2))
                for old, new in zip(kept, network.parameters(), strict=True):
                    old[error < lowest] = new[error < lowest]
                lowest = torch.minimum(lowest, error)
    for old, new in zip(kept, network.parameters(), strict=True):
        new.data = old
    return network


def fit(log: Log, steps: int = 20_000, seed: int = 0) -> Callable[..., Arrays]:
    """Returns `simulate`. Its predictions average the members' free runs, and its samples follow one member each."""
    torch.manual_seed(seed)
    rows = {node: torch.as_tensor(values) for node, values in log.rows.items()}
    seen = torch.cat([rows["state"], rows["external"]], -1)
    policy = fit_network(seen, rows["action"], steps)
    change = fit_network(torch.cat([seen, rows["action"]], -1), rows["next_state"] - rows["state"], steps)
    low, high = rows["state"].aminmax(dim=0)

    @torch.no_grad()
    def simulate(state: np.ndarray, external: np.ndarray, action: np.ndarray | None) -> Arrays:
        def for_all(values: np.ndarray) -> Tensor:
            return torch.as_tensor(values).expand(MEMBERS, *values.shape)

        def pick(network: Ensemble, *inputs: Tensor) -> Tensor:
            mean, std = network(torch.cat(inputs, -1))
            return mean + std * torch.randn_like(std) if action is None else mean

        now, steps_taken = for_all(state), []
        for step, outside in enumerate(for_all(external).unbind(2)):
            act = pick(policy, now, outside).clamp(-1, 1) if action is None else for_all(action[:, step])
            now = (now + pick(change, now, outside, act)).clamp(2 * low - high, 2 * high - low)
            steps_taken.append((act, now))
        window = torch.arange(len(state))
        runs = (torch.stack(values, 2) for values in zip(*steps_taken, strict=True))
        made = (run[window % MEMBERS, window] if action is None else run.mean(0) for run in runs)
        return {node: values.numpy() for node, values in zip(("action", "next_state"), made, strict=True)}

    return simulate
