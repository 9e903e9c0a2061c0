"""The columns that the flags of `init` name."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any

from revive.errors import ReviveError, suggest
from revive.task import folded, short_names, shorten, without_unit

ROLES = ("state", "action", "external")


@lru_cache(maxsize=2**15)
def _spellings(name: str) -> frozenset[str]:
    return frozenset({folded(name), folded(shorten(name)), folded(without_unit(name))})


def named(name: str, names: Sequence[str], flag: str, needed: bool) -> str | None:
    """The column that a flag means."""
    fitting = (each for each in names if folded(name) in _spellings(each))
    found = name if name in names else next(fitting, None)
    if found is None and needed:
        raise ReviveError(f"{flag}: no column is called {name!r}. {suggest(name, dict.fromkeys(names))}")
    return found


class Selection:
    """`--only`, `--ignore` and the roles. A long table's tags are known only once it is read, so names are noted."""

    def __init__(self, flags: Mapping[str, Any]) -> None:
        self.roles: dict[str, Sequence[str]] = {role: flags.get(role, ()) for role in ROLES}
        self.lists: dict[str, Sequence[str]] = {flag: flags.get(flag, ()) for flag in ("only", "ignore")}
        self._with_role = {folded(name) for names in self.roles.values() for name in names}
        self._keys = {flag: set(map(folded, names)) for flag, names in self.lists.items()}
        self._patterns = {flag: [key for key in keys if "*" in key] for flag, keys in self._keys.items()}
        self.seen: dict[str, None] = {}
        self.passed_over: set[str] = set()
        """The columns that `--only` leaves out."""

    def note(self, names: Iterable[str]) -> None:
        self.seen |= dict.fromkeys(names)

    def ignores(self, name: str) -> bool:
        """A role overrules a pattern."""
        return bool(_spellings(name) & self._keys["ignore"]) or (self._fits(name, "ignore") and not self.has_role(name))

    def has_role(self, name: str) -> bool:
        return bool(_spellings(name) & self._with_role)

    def insists_on(self, name: str) -> bool:
        """Whether `--only` names the column itself, and not just a pattern that it fits."""
        return bool(_spellings(name) & self._keys["only"])

    def keeps(self, name: str) -> bool:
        if self.ignores(name):
            return False
        if self.lists["only"] and not (self.insists_on(name) or self._fits(name, "only") or self.has_role(name)):
            self.passed_over.add(name)
            return False
        return True

    def check(self) -> None:
        """Refuses a name that no table has."""
        known = {spelling for name in self.seen for spelling in _spellings(name)}
        for flag, names in self.lists.items():
            for typed in (name for name in names if folded(name) not in known):
                if not any(_fits(name, folded(typed)) for name in self.seen):
                    raise ReviveError(f"--{flag}: no column is called {typed!r}. {suggest(typed, self.seen)}")
        if both := [name for name in self.seen if self.insists_on(name) and self.ignores(name)]:
            raise ReviveError(f"{both[0]!r} is given to both --only and --ignore. Choose one.")

    def chosen(self, names: list[str], files: Sequence[str]) -> dict[str, str]:
        """The role that a flag gives to each of these columns."""
        bare = Counter(folded(without_unit(name)) for name in names)
        spellings = {key: name for name in names if bare[key := folded(without_unit(name))] == 1}
        spellings |= {folded(short): name for short, name in zip(short_names(names), names, strict=True)}
        spellings |= {folded(name): name for name in names}
        chosen: dict[str, str] = {}
        for role, typed in ((each, typed) for each in ROLES for typed in self.roles[each]):
            name = typed if typed in names else spellings.get(folded(typed))
            if name is None:
                others = [*names, *sorted(self.passed_over)]
                is_file = folded(typed) in (folded(Path(file).stem) for file in files)
                fix = (
                    "If each file holds one tag, name its column of values after the tag."
                    if is_file
                    else suggest(typed, others)
                )
                raise ReviveError(f"--{role}: no column of values is called {typed!r}. {fix}")
            if chosen.setdefault(name, role) != role:
                raise ReviveError(f"{name!r} is given to both --{chosen[name]} and --{role}. Choose one.")
        return chosen

    def _fits(self, name: str, flag: str) -> bool:
        return any(_fits(name, pattern) for pattern in self._patterns[flag])


def _fits(name: str, pattern: str) -> bool:
    """Only `*` is special, since names hold brackets."""
    return fnmatchcase(folded(name), pattern.replace("[", "[[]").replace("?", "[?]"))
