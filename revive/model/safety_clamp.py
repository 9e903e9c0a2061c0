"""Bounds a node far outside its logged range, so that one runaway window cannot ruin a batch."""

from torch import Tensor, nn

from revive.dataset import Scale, constant, logged_range


class SafetyClamp(nn.Module):
    def __init__(self, scale: Scale, ranges_out: float) -> None:
        super().__init__()
        low, high = logged_range(scale)
        # Normalised, the range in force is 2 wide. It is wider than the logged one where the task file declares it so.
        margin = ranges_out * (high - low).clamp(min=2) + 1e-4
        margin[scale.width - scale.wrapping :] = 4  # an angle is wrapped in place of being clamped
        self.scale = scale
        self.logged_low = constant(low)
        self.logged_high = constant(high)
        self.low = constant(low - margin)
        self.high = constant(high + margin)

    def forward(self, value: Tensor) -> Tensor:
        return self.scale.wrap(value).clamp(self.low, self.high)

    def acted(self, value: Tensor) -> Tensor:
        """True for each cell that was clamped."""
        return (value <= self.low) | (value >= self.high)

    def outside_logs(self, value: Tensor) -> Tensor:
        """True for each cell beyond the range of the training logs."""
        if self.scale.wrapping:
            middle = (self.logged_low + self.logged_high) / 2
            value = middle + self.scale.difference(value, middle)
        return (value < self.logged_low - 1e-3) | (value > self.logged_high + 1e-3)
