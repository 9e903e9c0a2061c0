"""The rule that picks a winner from tested candidates."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

from revive.learn.structure.held_out_runs import Errors
from revive.model import Finish, NodeStructure

_LEAST_MARGIN = 0.01  # of the log error; a smaller gain is not worth a larger model, however certain it is
_NOISE_MARGIN = 0.002  # the same for noise, whose score moves far less


@dataclass(frozen=True)
class Candidate:
    structure: NodeStructure
    description: str
    weights: int
    errors: Errors
    eligible: bool = True
    plain: bool = False
    """Plain ARX, than which the winner may not be worse."""
    remembers: bool = False
    finish: Finish | None = None

    @property
    def complexity(self) -> tuple[bool, int]:
        """Memory counts for more than size, since it is fitted to the way in which the logged inputs moved."""
        return self.remembers, self.weights


def simplest_within_one_standard_error(candidates: Sequence[Candidate]) -> Candidate:
    """The rule of Breiman et al. 1984, with the standard error of each difference from the best."""
    best = min(candidates, key=lambda each: each.errors.score).errors
    bar = min((each.errors.score for each in candidates if each.plain), default=inf) + _LEAST_MARGIN
    near = [each for each in candidates if each.errors.score <= bar and not _is_worse(each.errors, best)]
    return min(near, key=lambda each: (each.complexity, each.errors.score))


def without_needless_memory(candidates: Sequence[Candidate]) -> list[Candidate]:
    """For logs with feedback, where earlier actions tell a long run of the states that they answered.

    Little can leak into a run's first steps. So memory that is worse there than none has learned the controller.
    """
    forgetful = [each.errors.first_steps for each in candidates if not each.remembers]
    return [
        each
        for each in candidates
        if not (each.remembers and any(_is_worse(each.errors.first_steps, other) for other in forgetful))
    ]


def first_that_loses_nothing(tested: Sequence[Errors]) -> int:
    """The same rule for forms of noise, which come from the simplest on."""
    best = min(tested, key=lambda each: each.score)
    return next(place for place, each in enumerate(tested) if not _is_worse(each, best, _NOISE_MARGIN))


def _is_worse(errors: Errors, other: Errors, margin: float = _LEAST_MARGIN) -> bool:
    return errors.score > other.score + max(margin, errors.standard_error(other))
