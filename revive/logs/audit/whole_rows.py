"""Blanks that are harmless in each column, but that together leave few rows from which a simulation can start."""

from collections.abc import Iterator, Sequence

import numpy as np

from revive.logs.audit.relations import sample_rows
from revive.logs.cell_checks import ColumnPlace
from revive.logs.findings import Finding, counted, quoted

_MANY_COLUMNS = 8  # fewer are clear from their own findings
_FEW_ROWS = 0.5
_HARDLY_ANY = 0.1
_NAMED = 5


def whole_rows(places: Sequence[ColumnPlace]) -> Iterator[Finding]:
    """`places` are the states and externals."""
    if not places:
        return
    logged = np.flatnonzero(places[0].logs.logged)
    rows = logged[sample_rows(len(logged), len(places))]
    blank = np.stack([np.isnan(place.cells[rows]) for place in places], 1)
    if (share := np.mean(~blank.any(1))) < (_FEW_ROWS if blank.any(0).sum() >= _MANY_COLUMNS else _HARDLY_ANY):
        worst = np.argsort(-blank.sum(0), kind="stable")
        # For each row, how many of the worst columns must go before it is whole.
        needed = np.where(blank[:, worst], np.arange(1, len(worst) + 1), 0).max(1)
        dropped = [
            places[at].column.name for at in worst[: max(int(np.quantile(needed, _FEW_ROWS, method="higher")), 1)]
        ]
        yield Finding(
            "whole_rows",
            "warning",
            f"Only {share:.1%} of the rows have every state and external, and a simulation can start only there. Half "
            f"of them do if you leave out the {counted(len(dropped), 'gappiest column')}: {quoted(dropped, _NAMED)}. "
            "A lab value needs a variable of its own that no node reads, as in `lab: [state]`.",
        )
