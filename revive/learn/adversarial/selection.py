"""Model selection: which weights of the adversarial phase are kept."""

import torch
from torch import Tensor, nn

from revive.dataset import Rows, Values
from revive.learn.adversarial.distances import energy_distance, sliced_distance, whitened
from revive.learn.adversarial.matcher_input import MatcherInput
from revive.learn.context import Context
from revive.learn.hooks.calls import rule_reward
from revive.learn.hooks.graph import member_graphs
from revive.model import Simulator, pick_point, pick_sample, stores
from revive.tape import keep_off_tape
from revive.training import Best, BestByFreeRuns, Metrics

DIRECTIONS = 64
_ERROR_POWER = 4  # so a tenth less distance is worth about 2.5% more error
# The power of e by which obeying a rule can at most divide the score. The energy distance goes as the square of wdist.
_RULE_WORTH = {"balanced": 1, "energy": 2 * _ERROR_POWER}
_ROUNDING = 1e-6


class Validation:
    """Fixed held-out windows, fixed noise and fixed directions, so that all weights get the same test.

    Scores are of closed loops. Replay would reward a model that reads the future from the actions, so it only vetoes.
    """

    def __init__(self, simulator: Simulator, context: Context, sample: Rows, windows: int) -> None:
        """`sample` gives the statistics by which rows are standardised."""
        self.measure, self._tolerance = context.settings.selection.measure, context.settings.selection.replay_tolerance
        if self.measure == "energy":  # the members' rows are pooled, so they need one scale
            sample = sample.map(lambda tensor: tensor[:1].expand_as(tensor))
        compared = {name for node in simulator.metric_nodes for name in (node, simulator.task.base(node))}
        input_of = MatcherInput(simulator, sorted(compared), sample, only_fit=False)
        self._first_cells = {  # of each column, since a one-hot has several
            name: torch.tensor([slot.start for slot in simulator.scaling[name].slots], device=context.device)
            for name in simulator.likelihood_nodes
        }
        self.simulator, self.input_of, self.workers = simulator, input_of, context.workers
        self.rows = context.validation_batch(windows, context.settings.selection.horizon, simulator.past, rollout=True)
        directions = torch.randn(input_of.inputs.width, DIRECTIONS, generator=context.seeds.weights)
        self._directions = (directions / directions.norm(dim=0)).to(context.device)
        if self.measure == "energy":
            rows = input_of(sample.values, input_of.known(sample))[0][sample.valid[0]]
            self._directions[:, ::2] = whitened(self._directions[:, ::2], rows)
            self._cloned_replay = self._replay_error()
        self._noise, self._seed = context.seeds.noise, int(torch.randint(2**31, (), generator=context.seeds.weights))
        self._rule = context.code.rule if self.measure in _RULE_WORTH else None
        if self._rule:
            self._graphs = member_graphs(simulator)
            with torch.no_grad():
                self._noise.manual_seed(self._seed + self.workers.rank)
                self._cloned_rule = self._of_rule(simulator.free_run(self.rows, pick_sample(self._noise)))
        self._step = context.accelerate("evaluation", self._figures)

    def __call__(self) -> Metrics:
        """Every measure that the chosen one needs, that one as `score`, and whether the weights are `vetoed`."""
        self._noise.manual_seed(self._seed + self.workers.rank)
        return self._step()

    @torch.no_grad()
    def _figures(self) -> Metrics:
        keep_off_tape()  # it is too rare to repay a recording of every turn, and its rollouts have their own tapes
        figures: Metrics = {}
        if self.measure in ("balanced", "mae", "mse"):
            figures |= self._errors()
        if self.measure in ("energy", "balanced", "wdist"):
            simulated = self.simulator.free_run(self.rows, pick_sample(self._noise))
            if self.measure == "energy":
                figures |= {"energy": self._energy(simulated), "replay": self._replay_error()}
            else:
                figures["wdist"] = self._distance(simulated)
        if self.measure == "nll":
            figures["nll"] = self._nll()
        if self.measure == "balanced":
            score = figures["wdist"] ** (1 / _ERROR_POWER) * figures["mse"].sqrt()
        else:
            score = figures[self.measure]
        gain = torch.zeros_like(score)
        if self._rule:
            # A rule tells what the logs do not, so the logs alone would never choose the weights that obey it.
            (figures["rule"], _), (before, size) = self._of_rule(simulated), self._cloned_rule
            gain = torch.tanh(self._rule.weight * (figures["rule"] - before) / size)
            score = score * (-_RULE_WORTH[self.measure] * gain).exp()
        if self.measure == "energy":
            most = (self._cloned_replay * gain.clamp(min=0).exp()).mean() * (1 + self._tolerance) + _ROUNDING
            figures["vetoed"] = (figures["replay"].mean() > most).expand_as(score)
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

    def _energy(self, simulated: Values) -> Tensor:
        """The same for all members. One fold holds so few independent runs that its own distance is mostly chance."""
        logged, gathered = self.rows.window, self.workers.gathered
        known, running = self.input_of.known(logged), self.simulator.running(simulated, logged.valid)
        generated, real = (gathered(self.input_of(each, known)).flatten(0, 2) for each in (simulated, logged.values))
        masks = gathered(running).flatten() > 0.5, gathered(logged.valid).flatten() > 0.5
        return energy_distance(generated, real, masks, self._directions).repeat(self.simulator.members)

    @torch.no_grad()
    def _replay_error(self) -> Tensor:
        simulator = self.simulator
        names = [name for name in simulator.metric_nodes if name not in simulator.cloned_actions]
        if not names:
            return torch.zeros(simulator.members, device=simulator.device)
        simulated = simulator.free_run(self.rows, pick_point, simulator.cloned_actions)
        error, known = self.rows.window.errors(simulated, names, simulator.scaling)
        return self.workers.mean(error**2, known).mean(-1).sqrt()

    def _nll(self) -> Tensor:
        simulator = self.simulator
        rows = simulator.fill(self.rows, simulator.hidden)
        window, total = rows.window, torch.zeros(simulator.members, device=simulator.device)
        for name in simulator.likelihood_nodes:
            node, first_cells = simulator.networks[name], self._first_cells[name]
            log_prob = node.teacher_forced(rows).distribution.column_log_prob(window.values[name])
            total = total - self.workers.mean(log_prob, window.usable(name, node.inputs)[..., first_cells]).sum(-1)
        return total


def _offered(figures: Metrics) -> Tensor:
    return figures["score"].masked_fill(figures["vetoed"], torch.inf) if "vetoed" in figures else figures["score"]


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
        self.candidate.offer(_offered(figures), step)
        return {"held_out": figures["score"]} | {f"quick/{k}": v for k, v in figures.items() if k != "score"}

    def full(self) -> Metrics:
        with self.candidate.in_place():
            figures = self._full()
            self.best.offer(_offered(figures), self.candidate.step)
        self.candidate.score.fill_(torch.inf)
        kept = {"best/score": self.best.score.clone(), "best/round": self.best.step.clone()}
        return {f"full/{name}": figure for name, figure in figures.items()} | kept
