import torch

MASS = 10.0  # kg
STEP = 0.2  # s


def newton(data) -> torch.Tensor:
    """`Tensor` on the line above asks for torch tensors, which carry the gradient back to `drag`."""
    return data["cart"] + STEP * (data["motor"] - data["drag"]) / MASS
