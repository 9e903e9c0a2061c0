"""What settings are declared from: sections, numbers of steps, and the shape of a network."""

from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo

from revive.task.durations import duration_steps

BackboneName = Literal[
    "mlp", "res", "transformer", "ft_transformer", "gru", "lstm", "contextual_gru", "contextual_lstm"
]
ActivationName = Literal["swish", "relu", "leakyrelu", "elu", "gelu", "prelu", "tanh", "sigmoid", "identity"]
NormalizationName = Literal["none", "ln", "bn"]


def _or_duration(round_up: bool) -> BeforeValidator:
    def to_steps(value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool):
            raise ValueError(f"{value} is no number of steps, nor a duration such as 15min")
        if not isinstance(value, str):
            return value
        with suppress(ValueError):
            float(value)
            return value  # a number in quotes is left to pydantic
        try:
            return duration_steps(value, (info.context or {}).get("period"), round_up)
        except ValueError as error:
            raise ValueError(f"{value!r} is {error}") from None

    return BeforeValidator(to_steps)


# Steps of the plant's time, or a duration such as `6h`. `read_settings` supplies the period.
Steps = Annotated[int, _or_duration(round_up=False)]
# The same for a least time, which a whole number of steps must cover.
LeastSteps = Annotated[int, _or_duration(round_up=True)]


class Section(BaseModel):
    """A frozen group of settings. Each field's docstring is its documentation."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)


class NetworkShape(Section):
    backbone: BackboneName = "mlp"
    """The kind of network."""
    width: int = Field(default=128, ge=1, le=8192)
    """Units in each layer."""
    depth: int = Field(default=2, ge=1, le=64)
    """Hidden layers, residual or attention blocks, or recurrent layers."""
    activation: ActivationName = "swish"
    """The hidden layers' activation."""
    normalization: NormalizationName = "none"
    """Layer or batch normalisation in the hidden layers."""

    @property
    def recurrent(self) -> bool:
        return self.backbone.endswith(("gru", "lstm"))
