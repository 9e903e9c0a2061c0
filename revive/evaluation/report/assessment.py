"""Grades how well each column is predicted and, separately, how well each action supports what-ifs."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from revive.evaluation import wording
from revive.evaluation.figures import Figures
from revive.evaluation.identification import unidentified
from revive.evaluation.replay import Replay
from revive.evaluation.report.conditions import Condition
from revive.evaluation.report.responses import Response, strongest_first
from revive.evaluation.targets import MOST_ACTIONS, Target, action_columns
from revive.logs.clock import steps_text

Grade = Literal["yes", "partly", "no"]

TRUSTED_ERROR = 1 / 3  # of a column's size
_NARROW_BAND = 0.8
_WIDELY, _HARDLY = 0.8, 0.2  # shares of starts at which a step stays among logged conditions
_FAILING = 0.05  # the share of probes in which a declared effect has the wrong sign
_VISIBLE = 0.02  # of a column's size
_AGREED = 0.5  # the members' standard deviation, as a share of their mean


class Assessment(NamedTuple):
    name: str
    grade: Grade
    text: str
    steps: int = 0
    """The number of steps for which a column can be trusted."""


def assess_prediction(name: str, column: Figures, period: float | None) -> Assessment:
    """`column` holds the figures of one column in an evaluation's free runs."""
    steps = [entry for entry in column["by_horizon"] if entry["cells"]]
    if not steps:
        return Assessment(name, "no", "Not checked: these logs do not hold it.")
    if column["size"] is None:
        return Assessment(name, "no", "It never moved in training, so nothing was learned about it.")
    trusted = next((at for at, entry in enumerate(steps) if not _is_trusted(entry)), len(steps))
    kept = steps[: trusted or 1]
    best, constant, linear = (_pooled(kept, key) for key in ("best", "unchanged", "linear"))
    errors = [wording.error(error, column["kind"] == "category") for error in (best, constant, linear)]
    opening = "Until then its" if 0 < trusted < len(steps) and best < constant else "Its"
    evidence = "{} error is {}, against {} for “nothing changes” and {} for a linear model.".format(opening, *errors)
    if len(kept) < len(steps):
        whole = [
            wording.error(_pooled(steps, key), column["kind"] == "category") for key in ("best", "unchanged", "linear")
        ]
        evidence += " Over all {} it is {}, against {} and {}.".format(wording.span(steps[-1]["step"], period), *whole)
    span = wording.span(kept[-1]["step"], period)
    if not trusted:
        cause = "runs away" if steps[0]["clamped"] else "misses by more than a third of its size"
        return Assessment(name, "no", f"Not to be trusted: it {cause} at once. {evidence}")
    if best >= constant:
        return Assessment(name, "no", f"No better than “nothing changes” over {span}. {evidence}")
    if column["coverage"] is not None and column["coverage"] < _NARROW_BAND:
        evidence += f" Its 90% band is too narrow: it holds {wording.percent(column['coverage'])} of logged values."
    if trusted == len(steps):
        return Assessment(name, "yes", f"Can be trusted over the whole test of {span}. {evidence}", kept[-1]["step"])
    cause = "it runs away" if steps[trusted]["clamped"] else "its error passes a third of its size"
    return Assessment(name, "partly", f"Can be trusted for {span}; then {cause}. {evidence}", kept[-1]["step"])


def assess_actions(
    replay: Replay,
    figures: Figures,
    conditions: Sequence[Condition],
    predictions: Sequence[Assessment],
    responses: Sequence[Response],
) -> Iterator[Assessment]:
    """For each action column, looks for reasons to doubt what the simulator says about changing it."""
    task, alone = replay.simulator.task, replay.simulator.members == 1
    grades = {each.name: each.grade for each in predictions}
    failing = [effect for effect in task.effects if max(figures["effects"][effect.text].values()) > _FAILING]
    variables = list(dict.fromkeys(action.variable for action in action_columns(replay.simulator)))
    unknown = unidentified(replay.simulator, replay.training.sample, variables).reasons
    for action in action_columns(replay.simulator)[:MOST_ACTIONS]:
        response = next((each for each in responses if each.action == action), None)
        if response is None:
            yield Assessment(action.name, "no", "It never moved in training, so its effect is unknown.")
            continue
        agreed, disputed = _agreement(replay, response)
        unpredicted = [name for name in agreed if grades[name] != "yes"]
        agreed = [name for name in agreed if grades[name] != "no"]
        cause = action.variable, action.slot.position
        broken = [f"“{effect.text}”" for effect in failing if (effect.cause, effect.cause_column) == cause]
        faults = {
            f"The logs cannot identify its effect: {unknown.get(cause)}.": cause in unknown,
            "No column responds to it visibly.": not (agreed or disputed or unpredicted),
        }
        doubts = {
            "The simulator has one member, so no disagreement can show.": alone,
            f"The members disagree on its effect on {wording.listed(disputed)}.": disputed,
            f"It moves {wording.listed(unpredicted)}, where trust does not last the whole test.": unpredicted,
            f"The simulator does not always obey {wording.listed(broken)}.": broken,
            "Some of its settings were never tried in some situations; see below.": any(
                condition.action == action.name for condition in conditions
            ),
        }
        grade: Grade = "partly" if any(doubts.values()) or response.supported < _WIDELY else "yes"
        if any(faults.values()) or not agreed or response.supported < _HARDLY:
            grade = "no"
        sentences = [
            f"Logged {_range(action, replay.training_cells(action))}.",
            f"A step {response.step} stays among logged conditions at {wording.percent(response.supported)} of starts.",
        ]
        if agreed and not alone:
            sentences.append(f"The members agree on its effect on {wording.listed(agreed)}.")
        sentences += [sentence for sentence, holds in (faults | doubts).items() if holds]
        yield Assessment(action.name, grade, " ".join(sentences))


def headline_of(
    predictions: Sequence[Assessment], what_ifs: Sequence[Assessment], period: float | None, is_wide: bool
) -> list[str]:
    """Of many `predictions`, which come worst first, only the worst are named."""

    def graded(assessments: Sequence[Assessment], grade: Grade) -> str:
        return wording.listed([each.name for each in assessments if each.grade == grade])

    def steps(grade: Grade) -> str:
        trusted = {each.steps for each in predictions if each.grade == grade} or {0}
        return " to ".join(steps_text(each, period) for each in sorted({min(trusted), max(trusted)}))

    trusted = [] if is_wide else predictions
    sentences = {
        "It predicts {} over the whole test of " + steps("yes") + ".": graded(trusted, "yes"),
        "It predicts {} for " + steps("partly") + ".": graded(trusted, "partly"),
        "Do not rely on it for {}.": graded(predictions, "no"),
        "It supports what-ifs on {} within the logged range.": graded(what_ifs, "yes"),
        "What-ifs on {} hold only in part.": graded(what_ifs, "partly"),
        "It does not support what-ifs on {}.": graded(what_ifs, "no"),
    }
    return [sentence.format(names) for sentence, names in sentences.items() if names]


def _is_trusted(entry: Figures) -> bool:
    return entry["best"]["relative"] is not None and entry["best"]["relative"] <= TRUSTED_ERROR and not entry["clamped"]


def _pooled(steps: Sequence[Figures], key: str) -> float:
    squares = np.array([entry[key]["mse"] for entry in steps], float)
    return float(np.sqrt(np.average(squares, weights=[entry["cells"] for entry in steps])))


def _range(action: Target, cells: np.ndarray) -> str:
    values = np.unique(cells)
    if action.is_category or len(values) <= 3:
        return f"at {wording.listed([action.show(value) for value in values])}"
    least, low, high, most = (action.show(value) for value in np.quantile(cells, [0, 0.05, 0.95, 1]))
    mostly = f", mostly from {low} to {high}" if (low, high) != (least, most) else ""
    return f"from {least} to {most}{mostly}"


def _agreement(replay: Replay, response: Response) -> tuple[list[str], list[str]]:
    """The columns that respond visibly: those on whose peak response the members agree, and the others."""
    agreed: list[str] = []
    disputed: list[str] = []
    is_wide = len(replay.targets) > wording.MANY_COLUMNS
    for column in strongest_first(replay, response) if is_wide else range(len(replay.targets)):
        target, change = replay.targets[column], response.change[..., column]
        peak, size = change[:, np.abs(change).mean(0).argmax()], replay.size(target)
        if size and np.abs(peak).mean() >= _VISIBLE * size:
            std = peak.std(ddof=1) if len(peak) > 1 else 0.0
            (agreed if std <= _AGREED * abs(peak.mean()) else disputed).append(target.name)
    return agreed, disputed
