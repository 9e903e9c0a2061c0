"""Model selection: which weights of the adversarial phase are kept."""

import torch
from torch import Tensor, nn

from revive.dataset import Rows, Values
from revive.learn.adversarial.matcher_input import MatcherInput
from revive.learn.context import Context
from revive.learn.hooks.calls import rule_reward
from revive.learn.hooks.graph import member_graphs
from revive.model import Simulator, pick_point, pick_sample, stores
from revive.training import Best, BestByFreeRuns, Metrics

DIRECTIONS = 64
_ERROR_POWER = 4  # so a tenth less distance is worth about 2.5% more error
_RULE_WORTH = 1.0  # the most that obeying a rule can take off the logarithm of the score


class Validation:
    """Fixed held-out windows, fixed noise and fixed directions, so that all weights get the same test.

    Rollouts here are closed loops. Replaying logged actions would reward a model that reads the future from them.
    """

    def __init__(self, simulator: Simulator, context: Context, sample: Rows, windows: int) -> None:
        """`sample` gives the statistics by which rows are standardised."""
        compared = {name for node in simulator.metric_nodes for name in (node, simulator.task.base(node))}
        input_of = MatcherInput(simulator, sorted(compared), sample, only_fit=False)
        self._first_cells = {  # of each column, since a one-hot has several
            name: torch.tensor([slot.start for slot in simulator.scaling[name].slots], device=context.device)
            for name in simulator.likelihood_nodes
        }
        self.simulator, self.input_of, self.workers = simulator, input_of, context.workers
        self.measure = context.settings.selection.measure
        self.rows = context.validation_batch(windows, context.settings.selection.horizon, simulator.past, rollout=True)
        directions = torch.randn(input_of.inputs.width, DIRECTIONS, generator=context.seeds.weights)
        self._directions = (directions / directions.norm(dim=0)).to(context.device)
        self._noise, self._seed = context.seeds.noise, int(torch.randint(2**31, (), generator=context.seeds.weights))
        self._rule = context.code.rule if self.measure in ("energy", "balanced") else None
        if self._rule:
            self._graphs = member_graphs(simulator)
            with torch.no_grad():
                self._noise.manual_seed(self._seed + self.workers.rank)
                self._cloned_rule = self._of_rule(simulator.free_run(self.rows, pick_sample(self._noise)))
        self._step = context.accelerate("evaluation", self._figures)

    def __call__(self) -> Metrics:
        """Every measure that the chosen one needs, and that one as `score`."""
        self._noise.manual_seed(self._seed + self.workers.rank)
        return self._step()

    @torch.no_grad()
    def _figures(self) -> Metrics:
        figures: Metrics = {}
        if self.measure in ("balanced", "mae", "mse"):
            figures |= self._errors()
        if self.measure in ("energy", "balanced", "wdist"):
            simulated = self.simulator.free_run(self.rows, pick_sample(self._noise))
            figures["wdist"] = self._distance(simulated)
        if self.measure == "energy":
            figures["energy"] = self._energy(simulated, self.simulator.free_run(self.rows, pick_sample(self._noise)))
        if self.measure == "nll":
            figures["nll"] = self._nll()
        if self.measure == "balanced":
            score = figures["wdist"] ** (1 / _ERROR_POWER) * figures["mse"].sqrt()
        else:
            score = figures[self.measure]
        if self._rule:
            # A rule tells what the logs do not, so the logs alone would never choose the weights that obey it.
            (figures["rule"], _), (before, size) = self._of_rule(simulated), self._cloned_rule
            score = score * (-_RULE_WORTH * torch.tanh(self._rule.weight * (figures["rule"] - before) / size)).exp()
        return figures | {"score": score}

    def _of_rule(self, simulated: Values) -> tuple[Tensor, Tensor]:
        """[M] each. The rule's mean reward, and its std."""
        assert self._rule is not None
        reward, valid = rule_reward(self._rule, simulated, self._graphs), self.rows.window.valid
        mean = self.workers.mean(reward, valid)
        return mean, self.workers.mean((reward - mean[:, None, None]).square(), valid).sqrt() + 1e-6

    def _errors(self) -> Metrics:
        simulated = self.simulator.free_run(self.rows, pick_point)
        error, known = self.rows.window.errors(simulated, self.simulator.metric_nodes, self.simulator.scaling)
        mae, mse = (self.workers.mean(each, known).mean(-1) for each in (error.abs(), error**2))
        return {"mae": mae, "mse": mse}

    def _distance(self, simulated: Values) -> Tensor:
        logged = self.rows.window
        known, gathered = self.input_of.known(logged), self.workers.gathered
        generated, real = (gathered(self.input_of(each, known)).flatten(1, 2) for each in (simulated, logged.values))
        return sliced_distance(generated, real, gathered(logged.valid).flatten(1) > 0.5, self._directions)

    def _energy(self, first: Values, second: Values) -> Tensor:
        """The energy score (Gneiting and Raftery 2007) of each step's row, from two runs."""
        logged = self.rows.window
        known = self.input_of.known(logged)
        one, other, real = (self.input_of(each, known) for each in (first, second, logged.values))
        scores = (one - real).norm(dim=-1) + (other - real).norm(dim=-1) - (one - other).norm(dim=-1)
        return self.workers.mean(scores / 2, logged.valid)

    def _nll(self) -> Tensor:
        simulator = self.simulator
        rows = simulator.fill(self.rows, simulator.hidden)
        window, total = rows.window, torch.zeros(simulator.members, device=simulator.device)
        for name in simulator.likelihood_nodes:
            node, first_cells = simulator.networks[name], self._first_cells[name]
            log_prob = node.teacher_forced(rows).distribution.column_log_prob(window.values[name])
            total = total - self.workers.mean(log_prob, window.usable(name, node.inputs)[..., first_cells]).sum(-1)
        return total


def sliced_distance(first: Tensor, second: Tensor, valid: Tensor, directions: Tensor) -> Tensor:
    """[M]. The sliced 1-Wasserstein distance (Rabin et al. 2011) between two sets of rows, [M, N, F]."""
    # Rows that are not valid sort to the end on both sides, where they cancel.
    one, other = (torch.where(valid[:, None], (rows @ directions).mT, 1e30).sort(-1).values for rows in (first, second))
    return (one - other).abs().sum(-1).mean(-1) / valid.sum(1).clamp(min=1)


@stores("candidate", "best")
class Selection(nn.Module):
    """Frequent cheap validations pick a candidate. A full one compares it with the best so far, at first the clone."""

    def __init__(self, simulator: Simulator, context: Context, sample: Rows) -> None:
        super().__init__()
        settings = context.settings.selection
        self._quick = Validation(simulator, context, sample, settings.quick_windows)
        self._full = Validation(simulator, context, sample, settings.full_windows)
        self.candidate = Best([simulator])
        self.best = BestByFreeRuns([simulator], context.held_out.allowed.sum(1).mean(), veto=True)

    def quick(self, step: int) -> Metrics:
        figures = self._quick()
        self.candidate.offer(figures["score"], step)
        return {"held_out": figures["score"]} | {f"quick/{k}": v for k, v in figures.items() if k != "score"}

    def full(self) -> Metrics:
        with self.candidate.in_place():
            figures = self._full()
            self.best.offer(figures["score"], self.candidate.step)
        self.candidate.score.fill_(torch.inf)
        kept = {"best/score": self.best.score.clone(), "best/round": self.best.step.clone()}
        return {f"full/{name}": figure for name, figure in figures.items()} | kept
