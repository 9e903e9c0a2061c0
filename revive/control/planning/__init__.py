"""Model predictive control: a plan is improved in the simulator before each action."""
