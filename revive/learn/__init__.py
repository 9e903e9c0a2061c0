"""The phases of training. They take windows and return metrics, and do not know who runs them."""
