"""What a better controller should achieve: air at 20 °C, with little heating."""

import torch


def get_reward(data: dict[str, torch.Tensor]) -> torch.Tensor:
    """`data` holds every variable of the graph in plant units, a row for each step. Returns a reward for each row."""
    air, power = data["next_climate"][:, 0], data["heater"][:, 0]
    return -((air - 20) ** 2) - 0.05 * power
