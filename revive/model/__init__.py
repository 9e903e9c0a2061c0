"""Networks, distributions, nodes, and the simulator with its one rollout.

Tensors are [M, T, B, W] throughout: members, steps, trajectories, columns.
"""
