"""Episodes of the simulator that are stepped from outside, and that end and begin each in its own time."""

import numpy as np
import optree
import torch
from loguru import logger

from revive.control.actions import Actions, outside_inputs
from revive.control.forecast import ONLY_NOW, Around, RowsInTime, externals_of
from revive.control.reward import PREVIOUS, Reward
from revive.control.starts import history_rows, same_for_all
from revive.dataset import Table, Values
from revive.model import Simulator, State, pick_sample
from revive.task import ancestors, same_step_inputs


class Episodes:
    """Each follows one member, from a logged start and with that log's externals. Arrays are in plant units."""

    def __init__(
        self,
        simulator: Simulator,
        table: Table,
        reward: Reward,
        actions: Actions,
        count: int,
        horizon: int,
        around: Around = ONLY_NOW,
    ) -> None:
        task = simulator.task
        self.simulator, self.reward, self.actions, self.count, self.horizon = simulator, reward, actions, count, horizon
        graph = same_step_inputs({name: node.inputs for name, node in task.nodes.items()}, task.stacks)
        self.observed = [name for name in outside_inputs(actions) if not ancestors([name], graph) & actions.keys()]
        self._split = same_for_all(table, np.ones(table.logs.rows, bool), simulator, "logged", around)
        self.forecast = around.forecast if around.forecast and around.forecast.steps else None
        self._firsts = self._split.starts(horizon, rollout=True)[0][0].cpu().numpy()
        self._noise = torch.Generator(simulator.device)
        self._everyone = torch.arange(count, device=simulator.device)
        self._members, self.steps = torch.zeros_like(self._everyone), torch.zeros_like(self._everyone)
        self._logged: Values = {}
        self._before: Values = {}
        self._around: tuple[Values, Values] = {}, {}
        self.not_finite = 0

    @torch.no_grad()
    def begin(self, which: np.ndarray, rng: np.random.Generator) -> None:
        """Starts the episodes that `which` marks. The first call must mark all."""
        simulator, table = self.simulator, self._split.table
        firsts = table.tensor(rng.choice(self._firsts, self.count)).expand(simulator.members, -1)
        rows = self._split.windows(firsts, self.horizon + 1, history_rows(simulator))
        state, logged = simulator.begin(rows), externals_of(rows, (*simulator.task.externals, *self.actions))
        first = self.reward.with_previous(rows)
        before = {name: first[PREVIOUS + name][:, :1] for name in self.reward.previous}
        around = (rows.ahead, rows.drift) if isinstance(rows, RowsInTime) else ({}, {})
        marked = torch.as_tensor(which, device=simulator.device)
        if not which.all():

            def restart(new: torch.Tensor, old: torch.Tensor) -> torch.Tensor:
                return torch.where(marked[:, None], new, old)

            state, old = state.map(restart, self._state), (self._logged, self._before, self._around)
            logged, before, around = optree.tree_map(restart, (logged, before, around), old)
        self._state: State = state
        self._logged, self._before, self._around = logged, before, around
        members = table.tensor(rng.integers(simulator.members, size=self.count))
        self._members = torch.where(marked, members, self._members)
        self.steps = self.steps * ~marked
        self._seed = int(rng.integers(2**62))

    @torch.no_grad()
    def observe(self) -> np.ndarray:
        """[count, W]. What a step computes before its action comes from a trial step with the same noise."""
        values = self._state.values | self._given()
        if not values.keys() >= set(self.observed):
            values = self._step({})[0]
        own, scaling = self._own(values), self.simulator.scaling
        raw = [scaling[name].decode(own[name][0, 0].cpu().numpy()) for name in self.observed]
        raw += [
            scaling[name].decode(cells.cpu().numpy()).reshape(self.count, -1) for name, cells in self._ahead().items()
        ]
        return np.concatenate(raw, -1).astype(np.float32)

    @torch.no_grad()
    def advance(
        self, actions: dict[str, np.ndarray], rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The reward, whether `done` ended each episode, and whether it was cut off."""
        simulator = self.simulator
        encoded = {name: torch.from_numpy(simulator.scaling[name].encode(raw)) for name, raw in actions.items()}
        values, self._state = self._step(
            {name: cells.to(simulator.device).expand(simulator.members, 1, -1, -1) for name, cells in encoded.items()}
        )
        previous = {PREVIOUS + name: cells for name, cells in self._before.items()}
        own, self._seed = self._own(values | previous), int(rng.integers(2**62))
        self._before = {name: values[name] for name in self._before}
        self.steps = self.steps + 1
        everywhere = torch.ones_like(self.steps, dtype=torch.bool)[None, None]
        reward, ended = self.reward.score(own, everywhere), simulator.ended(own)
        self._count_broken(reward.broken)
        simulator.raise_faults()
        terminated = np.zeros(self.count, bool) if ended is None else ended[0, 0].cpu().numpy()
        return (
            reward.reward[0, 0].double().cpu().numpy(),
            terminated,
            (self.steps >= self.horizon).cpu().numpy() & ~terminated,
        )

    def _count_broken(self, broken: torch.Tensor) -> None:
        """Warns at the first step whose reward is not finite. Exploring agents meet such steps, so none is refused."""
        if broken.any() and not self.not_finite:
            logger.warning(
                f"{self.reward.function.where} gave NaN or infinity. Such steps get the worst logged reward."
            )
        self.not_finite += int(broken.sum())

    def _given(self) -> Values:
        """The logged externals and actions of each episode's step."""
        step = self.steps.clamp(max=self.horizon)
        return {name: cells[:, step, self._everyone][:, None] for name, cells in self._logged.items()}

    def _ahead(self) -> Values:
        """Each episode's forecast, [count, H, W]."""
        if self.forecast is None:
            return {}
        rows = (
            self.steps.clamp(max=self.horizon)
            + torch.arange(self.forecast.steps + 1, device=self.steps.device)[:, None]
        )
        ahead, drift = (
            {name: cells[:1, rows, self._everyone] for name, cells in each.items()} for each in self._around
        )
        issued = self.forecast.issued(RowsInTime({}, {}, rows[None] >= 0, 0, ahead, drift), 0)
        return {name: cells[0, 0] for name, cells in issued.items()}

    def _step(self, actions: Values) -> tuple[Values, State]:
        pick = pick_sample(self._noise.manual_seed(self._seed))
        return self.simulator.step(self._state, self._given() | actions, pick)

    def _own(self, values: Values) -> Values:
        """[M, 1, count, W] -> [1, 1, count, W], from each episode's member."""
        return {name: value[self._members, 0, self._everyone][None, None] for name, value in values.items()}
