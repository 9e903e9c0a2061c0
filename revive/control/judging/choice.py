"""Keeps the boldest of a search's attempts that the judges confirm."""

import torch

from revive.control.judging.doubts import doubts_of
from revive.control.judging.judges import Judges
from revive.control.optimisers.shortlist import Shortlist
from revive.control.verdict import Attempt


def choose(judges: Judges, shortlist: Shortlist, distances: tuple[float, ...]) -> tuple[Attempt, ...]:
    """Puts the chosen attempt in place, or else the clone. No held-out start takes part.

    The clone may fall short of the old controller, which has other limits and may have memory. So an attempt may also
    be kept if it surely beats the clone. A bolder attempt that the judges rate below a tamer one is passed over.
    Where rollouts are costly, the boldest is tried first, and the first that may be kept ends the trials.
    """
    entries, old = shortlist.entries, judges.old[0]
    entries.put_in_place(0)
    clone = judges.trial(shortlist.controller, judges.choosing)
    attempts, chosen, best = {}, 0, judges.compare(clone, old, with_limits=True).gain.mean
    costly = shortlist.controller.costly
    for place, distance in sorted(enumerate(distances, 1), reverse=costly):
        if torch.equal(entries.weights[:, place], entries.weights[:, place - 1]):
            continue
        entries.put_in_place(place)
        trial = judges.trial(shortlist.controller, judges.choosing)
        finding = judges.compare(trial, old, with_limits=True)
        against_clone = judges.compare(trial, clone, with_limits=True, strict=False)
        eligible = finding.is_better or against_clone.is_better
        attempts[place] = Attempt(
            distance=distance,
            gain=finding.gain,
            pessimistic=finding.pessimistic,
            confirmed=finding.is_better,
            beats_clone=against_clone.is_better,
            kept=False,
            doubts=() if eligible else doubts_of(judges, trial, finding.causes),
        )
        if eligible and finding.gain.mean > best:
            chosen, best = place, finding.gain.mean
            if costly:
                break
    entries.put_in_place(chosen)
    return tuple(attempt.model_copy(update={"kept": place == chosen}) for place, attempt in sorted(attempts.items()))
