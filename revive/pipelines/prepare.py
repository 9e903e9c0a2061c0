"""What `revive init` and `revive check` call."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from revive.errors import ReviveError, writing
from revive.files import replace_files
from revive.logs.first_task.opening import read_exports
from revive.logs.first_task.proposal import Proposal, propose
from revive.logs.first_task.selection import Selection
from revive.logs.first_task.text import reward_text, task_text
from revive.logs.sources import Data, File, named_sources
from revive.logs.tables.assembly import read_tables
from revive.task import Layout, Place, experts_only, parse_dialect, parse_task, parse_yaml, read_task

if TYPE_CHECKING:
    from revive.logs.audit.audit import Audit


def init(data: Data, out: File, flags: Mapping[str, Any], force: bool = False) -> tuple[Proposal, Path | None]:
    """Writes a task file for the tables. It returns the guesses, and the reward file if that is new.

    `flags` holds those flags of the command that are given, by name.
    """
    path = Path(out)
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise ReviveError(f"--out: {path} would be the task file, so its name must end in .yaml.")
    if path.exists() and not force:
        raise ReviveError(f"{path} exists already. Give another --out, or replace it with --force.")
    flags = {key: value for key, value in flags.items() if value not in (None, [])}
    sources, selection, given = named_sources(data), Selection(flags), _given_layout(flags)
    proposal = propose(read_exports(sources, given, flags, selection), selection, given, flags.get("zone"))
    text = task_text(proposal)
    # Read the tables with the new task, so that a task file that does not work is never written.
    task = parse_task(parse_yaml(text, str(path)), path)
    read_tables(task, [source for source in sources if source[0] in proposal.files])
    return proposal, _write(path, text, reward_text(proposal))


def _given_layout(flags: Mapping[str, Any]) -> Layout:
    place = Place(Path("revive init"))
    implied = {"decimal": ","} if flags.get("thousands") == "." else {}
    time = {"time": [name or "Unnamed: 0" for name in flags["time"]]} if "time" in flags else {}
    dialect = parse_dialect(implied | dict(flags) | time | {"tag": None, "value": None}, place)
    keys = {key: flags[key] for key in ("period", "zone", "missing") if key in flags}
    return place.check(Layout, keys | {"dialect": dialect})


def _write(path: Path, task: str, reward: str) -> Path | None:
    reward_path = path.with_name("reward.py")
    files = {} if reward_path.exists() else {reward_path: reward.encode()}
    with writing(path):
        replace_files(files | {path: task.encode()})
    return reward_path if files else None


def check(task: File, data: Data) -> "Audit":
    """Reads the logs as training would, tries any equations on them, and audits them."""
    from revive.logs.audit.audit import audit  # these two import torch, which `init` does without
    from revive.logs.reading import read_logs

    graph = read_task(Path(task))
    experts = experts_only(graph)
    logs = read_logs(graph, data, experts, strict=False, masking=True)
    if any(node.physics for node in graph.nodes.values()):
        from revive.learn.dry_run import try_equations

        try_equations(graph, logs, experts)
    return audit(graph, logs)
