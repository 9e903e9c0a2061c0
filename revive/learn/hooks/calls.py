"""Calls a user's loss or rule reward, once for each member."""

from collections.abc import Sequence

import torch
from torch import Tensor

from revive.dataset import Rows, Values
from revive.errors import ReviveError
from revive.learn.hooks.graph import Data, UserGraph
from revive.model import Distribution
from revive.tape import keep_off_tape
from revive.task import LOSS_ARGUMENTS, Rule, UserLoss


def user_loss(
    function: UserLoss, name: str, distribution: Distribution, rows: Rows, graphs: Sequence[UserGraph]
) -> Tensor:
    """[M]. The loss sees rows flattened to [T * B, W]."""
    keep_off_tape()
    return torch.stack([_of_member(function, name, distribution, rows, graphs[m], m) for m in range(len(graphs))])


def _of_member(
    function: UserLoss, name: str, distribution: Distribution, rows: Rows, graph: UserGraph, member: int
) -> Tensor:
    involved = [name, *graph[name]]
    usable = rows.complete(involved)[member].flatten()
    # A loss may ignore the mask. So a row with a gap is replaced by a copy of a complete row, never by zeros.
    places = torch.arange(len(usable), device=usable.device)
    complete_first = torch.argsort((~usable).to(torch.uint8), stable=True)
    shown = torch.where(usable, places, complete_first[places % usable.sum().clamp(min=1)])

    def flattened(tensor: Tensor) -> Tensor:
        return tensor[member].flatten(0, 1).index_select(0, shown)

    prediction, data = distribution.map(flattened), Data({key: flattened(value) for key, value in rows.values.items()})
    if function.arguments:
        named = dict(zip(LOSS_ARGUMENTS, (prediction, data[name], usable[:, None], data, graph, name), strict=True))
        loss = function(**{argument: named[argument] for argument in function.arguments})
    else:  # REVIVE's interface, whose two masks have opposite senses
        gaps = [(~rows.known[key][member]).flatten(0, 1).float() for key in involved]
        masks = {"isnan_index_list": gaps, "isnan_index": usable.float()[:, None]}
        loss = function({"node_dist": prediction, "node_name": name, "graph": graph, "expert_data": data} | masks)
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        got = f"shape {list(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
        raise ReviveError(f"{function.where} must return a tensor with one number, but gave {got}. Return its .mean().")
    if torch.is_grad_enabled() and not loss.requires_grad:
        raise ReviveError(
            f"{function.where} passes no gradient to {name!r}. Compute it from the node's distribution with torch, "
            "and use rsample() in place of sample()."
        )
    return torch.where(usable.any(), loss.reshape(()), 0.0)  # with no complete row, the loss means nothing


def rule_reward(rule: Rule, simulated: Values, graphs: Sequence[UserGraph]) -> Tensor:
    """[M, T, B]. The rule is called once for each member, on copies that it may edit."""
    keep_off_tape()
    rewards = []
    for member, graph in enumerate(graphs):
        data = Data({name: value[member].clone() for name, value in simulated.items()})
        expected = (*next(iter(data.values())).shape[:2], 1)
        reward = rule.function(data, graph)
        if not isinstance(reward, Tensor) or reward.shape != expected:
            got = list(reward.shape) if isinstance(reward, Tensor) else type(reward).__name__
            raise ReviveError(f"{rule.where} must return a tensor of [T, B, 1] = {list(expected)}, but gave {got}.")
        rewards.append(reward[..., 0].float())
    return torch.stack(rewards)
