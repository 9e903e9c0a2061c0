"""How good a simulator is: figures and plots in the units of the plant."""
