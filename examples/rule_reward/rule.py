from copy import deepcopy

import torch

weight = 100.0


def get_reward(data, graph):
    """With the burner off, the oven cannot get warmer, whatever the fan does."""
    what_if = deepcopy(data)
    what_if["burner"] = graph.processor.process_single_torch(torch.zeros_like(data["burner"]), "burner")
    warming = graph.compute_node("next_oven", what_if).mode - data["oven"]
    return -torch.relu(warming)
