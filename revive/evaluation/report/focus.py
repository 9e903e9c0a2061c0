"""What the page shows first, and what it plots, when there are too many columns to show alike."""

from collections.abc import Sequence

import numpy as np

from revive.evaluation import wording
from revive.evaluation.figures import Figures
from revive.evaluation.replay import Replay
from revive.evaluation.report.assessment import Assessment
from revive.evaluation.report.responses import Response, strongest_first

_WORST, _MOVED = 6, 6  # columns


class Focus:
    """Columns are given by their positions among the replay's targets. Few columns are all shown, in their order."""

    def __init__(
        self, replay: Replay, figures: Figures, predictions: Sequence[Assessment], responses: Sequence[Response]
    ) -> None:
        self._replay, columns = replay, figures["free_run"]["columns"]
        self.is_wide = len(predictions) > wording.MANY_COLUMNS
        self.predictions, self.unjudged = list(predictions), list[Assessment]()
        self.plotted = list(range(len(replay.targets)))
        if self.is_wide:
            errors = {name: column["best"]["relative"] for name, column in columns.items()}
            named = {each.name: each for each in predictions}
            ranked = [named[name] for name in wording.worst_first(errors)]
            self.unjudged = [each for each in ranked if errors[each.name] is None]
            judged = (each for each in ranked if errors[each.name] is not None)
            self.predictions = sorted(judged, key=lambda each: ("no", "partly", "yes").index(each.grade))
            names = [target.name for target in replay.targets]
            worst = [names.index(each.name) for each in self.leading]
            in_turn = np.array([self.responding(each) for each in responses], int).T.ravel().tolist()
            self.plotted = [*worst, *[at for at in dict.fromkeys(in_turn) if at not in worst][:_MOVED]]

    @property
    def leading(self) -> list[Assessment]:
        return self.predictions[:_WORST] if self.is_wide else self.predictions

    def responding(self, response: Response) -> list[int]:
        return strongest_first(self._replay, response)[:_MOVED] if self.is_wide else self.plotted

    def tally(self, span: str) -> list[str]:
        if not self.is_wide:
            return []
        yes, partly, no = (sum(each.grade == grade for each in self.predictions) for grade in ("yes", "partly", "no"))
        rest = f" Another {len(self.unjudged):,} never moved in training or are absent here." if self.unjudged else ""
        trusted = f"{yes:,} can be trusted for {span}, {partly:,} for less and {no:,} not at all"
        return [f"Of {len(self.predictions):,} columns, {trusted}.{rest}"]
