"""The members' rollouts joined into one answer."""

import torch
from torch import Generator, Tensor

from revive.dataset import Rows, Values
from revive.model.simulator import Simulator, pick_agreed, pick_sample


class Ensemble:
    """Takes rows that are the same for every member, and gives values without the member axis, [T, B, W]."""

    def __init__(self, simulator: Simulator) -> None:
        self.simulator = simulator
        self.latest: Values = {}
        """The last rollout before any averaging, which would hide a member that ran away."""

    def mean(self, rows: Rows, given: Values, steps: int) -> Values:
        """Each member carries its own means, and the discrete values that are likeliest for all together."""
        self.latest = self.simulator.rollout(self.simulator.begin(rows), given, steps, pick_agreed)
        return {name: self.simulator.scaling[name].mean(value) for name, value in self.latest.items()}

    def sample(self, rows: Rows, given: Values, steps: int, generator: Generator, temperature: float = 1.0) -> Values:
        """Trajectories are dealt to the members in turn, from a random first one."""
        members, device = self.simulator.members, self.simulator.device
        first = int(torch.randint(members, (), generator=generator, device=device))
        member_of = (torch.arange(rows.batch, device=device) + first) % members
        turns = torch.arange(-(-rows.batch // members), device=device)
        dealt = (turns * members + (torch.arange(members, device=device)[:, None] - first) % members) % rows.batch

        def deal(tensor: Tensor) -> Tensor:
            return torch.stack([of_member[:, windows] for of_member, windows in zip(tensor, dealt, strict=True)])

        state = self.simulator.begin(rows.map(deal))
        pick = self.simulator.tempered(pick_sample(generator), temperature)
        values = self.simulator.rollout(state, {k: deal(v) for k, v in given.items()}, steps, pick)
        places = torch.arange(rows.batch, device=device) // members
        self.latest = {name: value[member_of, :, places].transpose(0, 1) for name, value in values.items()}
        return self.latest
