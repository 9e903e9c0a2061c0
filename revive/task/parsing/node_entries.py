"""The `nodes`, `expert_functions` and `custom_nodes` sections."""

import re
from collections.abc import Collection
from functools import partial
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from revive.task.graph import Memory, NodeOptions, Role, Task
from revive.task.parsing.place import Place
from revive.task.parsing.schema import Entry, Flag, Name, Whole, check_choice, expected
from revive.task.roles import inferred_roles
from revive.task.settings.shapes import NetworkShape

MAX_FRAMES = 1000
MAX_LATENT = 1024
USER_LOSS_PREFIX = "user_module."
NETWORK_KEYS = ("loss_type", "memory", "noise", *NetworkShape.model_fields)


def _loss_type(name: str) -> str:
    if name.startswith(USER_LOSS_PREFIX) and name.removeprefix(USER_LOSS_PREFIX).isidentifier():
        return name
    return check_choice(name, ("nll", "mae", "mse", f"{USER_LOSS_PREFIX}NAME"), "a loss")


def _memory_keys(value: Any) -> dict[str, Any] | None:
    if value in ("auto", "none"):
        return None if value == "auto" else {}
    if not isinstance(value, dict) or not value:
        raise ValueError(expected("`auto`, `none` or `{lags: K, latent: L}`", value))
    return value


def _reference(wanted: str) -> BeforeValidator:
    def validate(value: Any) -> str:
        if not isinstance(value, str) or not re.fullmatch(r"[^./\\:\0]+\.(?!py$)[^\W\d]\w*", value):
            raise ValueError(expected(f"{wanted} beside the task file", value))
        return value

    return BeforeValidator(validate)


FunctionReference = Annotated[str, _reference("`file.function`, such as `tariff.gas_bill` for gas_bill() in tariff.py")]
ClassReference = Annotated[str, _reference("`file.ClassName`, such as `networks.Burner` for Burner in networks.py")]


class ExpertEntry(Entry, title="an expert function"):
    node_function: FunctionReference


class MemoryEntry(Entry, title="`memory`"):
    lags: Annotated[Whole, Field(ge=0, le=MAX_FRAMES)] = 0
    latent: Annotated[Whole, Field(ge=0, le=MAX_LATENT)] = 0


class NodeEntry(Entry, NetworkShape, title="a node's settings"):
    """One variable's settings under `nodes`. They include the keys of `NetworkShape`."""

    ts: Annotated[Whole, Field(ge=1, le=MAX_FRAMES)] = 1
    """Frames in the variable's stack. With 1 there is no stack."""
    ts_length: Annotated[Whole, Field(ge=1)] = 0
    """How many of its oldest frames the stack keeps. The default, 0, keeps all."""
    role: Name = ""
    """Overrules the role that the graph implies."""
    freeze: Flag = False
    step_input: Flag = False
    traj_id: Any = None
    """As in REVIVE, giving this key switches it on, whatever its value."""
    loss_type: Annotated[Name, AfterValidator(_loss_type)] = "nll"
    memory: Annotated[MemoryEntry | None, BeforeValidator(_memory_keys)] = None
    noise: Annotated[Name, AfterValidator(partial(check_choice, choices=("auto", "denoiser"), what="a noise"))] = "auto"

    @field_validator(*NetworkShape.model_fields, mode="before")
    @classmethod
    def _keep_true_from_meaning_one(cls, value: Any) -> Any:
        return str(value).lower() if isinstance(value, bool) else value

    @model_validator(mode="after")
    def _check_length(self) -> Self:
        if self.ts_length and self.ts == 1:
            raise ValueError("`ts_length` shortens a stack. Add `ts: K` beside it, with K above 1.")
        if self.ts_length > self.ts:
            raise ValueError(expected(f"a `ts_length` from 1 to {self.ts}", self.ts_length))
        return self

    @model_validator(mode="after")
    def _check_noise(self) -> Self:
        if self.noise == "denoiser" and self.loss_type != "nll":
            raise ValueError("a denoiser has a loss of its own. Remove `loss_type`, or `noise`.")
        return self

    def options(self) -> NodeOptions:
        shape = self.model_dump(include=set(NetworkShape.model_fields), exclude_unset=True)
        memory = Memory(**dict(self.memory)) if self.memory else None
        return NodeOptions(self.loss_type, shape, memory, self.freeze, self.noise)


def parse_node_entries(section: dict[str, Any], nodes: Collection[str], place: Place) -> dict[str, NodeEntry]:
    """`freeze` means nothing on a variable that is not a node, so there it may have any value."""
    return {
        name: (place / name).check(NodeEntry, keys if name in nodes else keys | {"freeze": False})
        for name, keys in section.items()
    }


def parse_roles(settings: dict[str, NodeEntry], task: Task, place: Place) -> dict[str, Role]:
    """The roles that the file declares."""
    inferred = inferred_roles(task)
    roles: dict[str, Any] = {name: entry.role for name, entry in sorted(settings.items()) if entry.role}
    for name, role in roles.items():
        here = place / name / "role"
        if inferred.get(name, "state") == "state":
            raise here.error(f"{name!r} cannot be given a role: only an action, an external or a measurement can.")
        allowed = ("action", "measurement" if name in task.nodes else "external")
        here.choice(role, allowed, f"a role that {name!r} can have")
    return roles
