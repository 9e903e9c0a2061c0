"""The text of the task file and of the reward file. The user's names are quoted, so they stay text in both."""

import math
from typing import Any

import yaml

from revive.logs.first_task.proposal import LAB, VARIABLES, Proposal
from revive.logs.first_task.selection import ROLES

_ROLE_NOTES = {
    "state": "States: what the simulator predicts.",
    "action": "Actions: what a controller sets.",
    "external": "Externals: what acts on the plant from outside, and is given at every step.",
    LAB: "Lab values: predicted at every step, and learned from the rows that have a sample.",
}
_DATA_NOTES = {
    "period": "from one row to the next",
    "episode": "a new value starts a new trajectory",
    "date_order": "of day, month and year",
    "time_unit": "what 1 in the time column is",
    "skip_rows": "rows above the header",
    "tag": "a row for each reading; this column names its signal",
    "zone": "the plant's, for local time in clock columns, flags and plots",
    "longest_gap": "a longer silence of all tags ends a trajectory",
    "times": "the columns with a time column of their own",
    "quality": "a reading is masked unless its flag there is good",
    "good": "the flags of good readings",
    "resample": "hold, average, interpolate or blank; a reading counts for up to max_age",
    "missing": "markers for no reading",
}
_CALENDAR_HINTS = {
    "zone": "Europe/Berlin  # the plant's time zone, for local time in clock columns, flags and plots",
    "holidays": "[2024-12-25]  # for a column with `clock: workday` or `clock: holiday`",
}


def task_text(proposal: Proposal) -> str:
    present = [role for role in ROLES if proposal.of(role)]
    lines = [
        "# Written by `revive init`. It trains as it is; correct whatever you know better.",
        "metadata:",
        "  # One time step, as `node: [its inputs]`. To move a column to another variable, change its `dim`.",
        "  graph:",
    ]
    if "action" in present:
        lines += [f"    action: [{', '.join(each for each in present if each != 'action')}]  # the logged controller"]
    lines += [f"    next_state: [{', '.join(present)}]  # the plant"]
    if proposal.of(LAB):
        lines += [f"    {LAB}: [{', '.join(each for each in present if each != 'action')}]  # what a sample would show"]
    lines += [""]
    lines += ["  # `short` is the name for flags, rewards and controllers. Add `min` and `max` where limits exist."]
    lines += ["  columns:"]
    for role in filter(proposal.of, VARIABLES):
        lines += [f"    # {_ROLE_NOTES[role]}"]
        lines += [f"    - {_quoted(name)}: {_flow(proposal.columns[name])}" for name in proposal.of(role)]
    lines += [f"    # Left out: {name!r}, because {_printable(why)}." for name, why in proposal.left_out.items()]
    if proposal.data:
        lines += ["", "  # How the tables are written.", "  data:"]
    for key, value in proposal.data.items():
        note = f"  # {_DATA_NOTES[key]}" if key in _DATA_NOTES else ""
        if isinstance(value, dict):
            lines += [f"    {key}:{note}", *(f"      {_quoted(name)}: {_quoted(each)}" for name, each in value.items())]
        else:
            lines += [f"    {key}: {_quoted(value)}{note}"]
    lines += [
        f"    # {key}: {hint}" for key, hint in _CALENDAR_HINTS.items() if proposal.dated and key not in proposal.data
    ]
    return "\n".join(lines) + "\n"


def reward_text(proposal: Proposal) -> str:
    first = proposal.columns[proposal.of("state")[0]]["short"]
    names = [name for role in VARIABLES for name in proposal.of(role)]
    listed = [f'    #   data["{proposal.columns[name]["short"]}"]: {name!r}' for name in names]
    lines = [
        '"""What a controller should achieve. `revive optimize --reward` reads this file."""',
        "",
        "import torch",
        "",
        "",
        "def get_reward(data: dict[str, torch.Tensor]) -> torch.Tensor:",
        '    """The reward of one step, from values in plant units. Higher is better."""',
        "    # Each column is a tensor of [rows, 1]. With next_ before its name, a state is the result of the step.",
        *listed,
        "    # For example, to hold the first state at 50:",
        f'    # return -((data["next_{first}"] - 50) ** 2)',
        '    raise NotImplementedError("Write the reward here.")',
    ]
    return "\n".join(lines) + "\n"


def _flow(keys: dict[str, Any]) -> str:
    """A YAML mapping on one line."""
    pairs = (
        f"{key}: {value if key in ('dim', 'type', 'clock', 'rule', 'max_age') else _quoted(value)}"
        for key, value in keys.items()
    )
    return "{" + ", ".join(pairs) + "}"


def _quoted(value: Any) -> str:
    if isinstance(value, dict):
        return _flow(value)
    if isinstance(value, list):
        return f"[{', '.join(map(_quoted, value))}]"
    if isinstance(value, str):
        return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=math.inf).strip()
    if isinstance(value, bool):
        return str(value).lower()
    return repr(value).removesuffix(".0")


def _printable(text: str) -> str:
    return "".join(sign if sign.isprintable() else " " for sign in text)
