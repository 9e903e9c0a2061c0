"""What `revive init` and `revive check` call."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from revive.errors import ReviveError, writing
from revive.logs.first_task.exports import read_exports
from revive.logs.first_task.proposal import ROLES, Proposal, propose
from revive.logs.first_task.text import reward_text, task_text
from revive.logs.sources import Data, File, named_sources
from revive.logs.tables.assembly import read_tables
from revive.task import Marker, Place, experts_only, parse_dialect, parse_task, parse_yaml, read_task

if TYPE_CHECKING:
    from revive.logs.audit.audit import Audit


def init(data: Data, out: File, flags: Mapping[str, Any], force: bool = False) -> tuple[Proposal, Path | None]:
    """Writes a task file for the tables. It returns the guesses, and the reward file if that is new.

    `flags` holds the roles, `ignore`, `episode`, `missing` and the keys of a dialect, where they are given.
    """
    path = Path(out)
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise ReviveError(f"--out: {path} would be the task file, so its name must end in .yaml.")
    if path.exists() and not force:
        raise ReviveError(f"{path} exists already. Give another --out, or replace it with --force.")
    flags = {key: value for key, value in flags.items() if value not in (None, [])}
    implied = {"decimal": ","} if flags.get("thousands") == "." else {}
    sources, ignored = named_sources(data), flags.get("ignore", ())
    exports = read_exports(sources, parse_dialect(implied | flags, Place(Path("revive init"))), flags, ignored)
    markers: list[Marker] = list(flags.get("missing", ()))
    proposal = propose(exports, {role: flags.get(role, ()) for role in ROLES}, markers)
    used = {each.name for export in exports if proposal.columns.keys() & export.names for each in export.tables}
    del exports
    text = task_text(proposal)
    # Read the tables with the new task, so that a task file that does not work is never written.
    read_tables(parse_task(parse_yaml(text, str(path)), path), [source for source in sources if source[0] in used])
    return proposal, _write(path, text, reward_text(proposal))


def _write(path: Path, task: str, reward: str) -> Path | None:
    reward_path = path.with_name("reward.py")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(task, encoding="utf-8")
        if reward_path.exists():
            return None
        reward_path.write_text(reward, encoding="utf-8")
    return reward_path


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
