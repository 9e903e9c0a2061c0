import torch

QUANTILE = 0.9


def upper_quantile(kwargs):
    """The pinball loss: guessing too low costs nine times as much as guessing too high."""
    shortfall = kwargs["expert_data"][kwargs["node_name"]] - kwargs["node_dist"].mode
    loss = torch.maximum(QUANTILE * shortfall, (QUANTILE - 1) * shortfall)
    return (loss * kwargs["isnan_index"]).mean()
