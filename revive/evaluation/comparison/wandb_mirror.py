"""Copies runs to Weights & Biases: one W&B run for each of ours, in the same groups."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Literal

from revive.errors import ReviveError
from revive.evaluation.comparison.groups import Group, Run
from revive.evaluation.metrics_log import figures_in


class WandbMirror(ExitStack):
    """Where the copies go, and whether offline, is left to wandb's own settings, such as `WANDB_MODE`."""

    def __init__(self, project: str, groups: Sequence[Group], folder: Path) -> None:
        super().__init__()
        try:
            import wandb
        except ImportError:
            raise ReviveError("--wandb needs the package wandb. Install it with `pip install wandb`.") from None
        # This process is not the one that trained, so its machine, load and output would only mislead.
        plain = wandb.Settings(x_disable_stats=True, x_disable_meta=True, x_disable_machine_info=True, console="off")
        offline = wandb.setup().settings.mode in ("offline", "dryrun")  # then there is no earlier copy to consult
        resume: Literal["allow"] | None = None if offline else "allow"
        new_run = partial(wandb.init, project=project, dir=folder, reinit="create_new", resume=resume, settings=plain)
        self._copies = []
        for group in groups:
            for run in group.runs:
                config = run.config | {"seed": run.seed}
                try:
                    copy = new_run(id=_copy_id(run), name=run.name, group=group.name, config=config)
                except wandb.Error as error:
                    self.close()
                    raise ReviveError(
                        f"Weights & Biases refused {run.name} in the project {project!r}: {error}\n"
                        "If you have deleted its copy there, give another project."
                    ) from None
                self.callback(copy.finish)
                self._copies.append((run.log, copy, dict[str, int]()))

    def send(self) -> None:
        """Sends each step once, even if a resume has logged it again or an earlier command has sent it."""
        for log, copy, sent in self._copies:
            for line in log.lines:
                phase, step = line["phase"], line["step"]
                if phase not in sent:
                    copy.define_metric(f"{phase}/*", step_metric=f"{phase}/step")
                    sent[phase] = copy.summary.get(f"{phase}/step", -1)
                if step > sent[phase]:
                    copy.log({f"{phase}/{name}": value for name, value in (figures_in(line) | {"step": step}).items()})
                    sent[phase] = step


def _copy_id(run: Run) -> str:
    """The same in every command, however the folder is spelt. Another training in that folder gets its own."""
    identity = json.dumps([str(run.log.path.resolve()), run.seed, run.config], sort_keys=True)
    return hashlib.sha256(identity.encode()).hexdigest()[:16]
