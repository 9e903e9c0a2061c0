"""From a run and a reward to a stored policy with its verdict."""

import hashlib
from contextlib import nullcontext
from pathlib import Path

from rich.console import Console
from rich.text import Text

from revive.control.arena import Arena
from revive.control.reward import RewardSource
from revive.control.tuning import Parameters
from revive.control.verdict import Trial, judge
from revive.control.verdict_views import plot_verdict, verdict_table
from revive.errors import ReviveError
from revive.run.files import read_tensors, replace_file
from revive.run.folder import RunFolder
from revive.run.log_file import LogFile
from revive.run.policy_folder import PolicyFolder, PolicyRecord, next_folder
from revive.run.policy_learner import PolicyJob, PolicyLearner
from revive.run.policy_parcel import PolicyWork, reward_files
from revive.run.recorder import FolderRecorder
from revive.run.training import disk_errors_explained
from revive.run.work import Workers


def search_policy(
    run: RunFolder,
    job: PolicyJob,
    arena: Arena,
    reward: RewardSource,
    resumed: PolicyFolder | None,
    console: Console,
    log_file: LogFile,
    workers: Workers | None = None,
) -> Path:
    """Starts a new policy, or continues `resumed`. Nothing is written until the reward has been tried."""
    earlier = resumed.read_record() if resumed else None
    learner, files = PolicyLearner(job, arena, earlier.optimiser if earlier else None), reward_files(reward)
    learner.rehearse()
    record = _record(run, job, learner, files)
    if resumed and earlier:
        if change := earlier.first_change(record):
            raise ReviveError(f"{resumed.path} cannot be resumed: {change}. Undo that, or leave out --resume.")
        if earlier.finished:
            console.print(Text(f"{resumed.path} has finished already. Nothing was changed."), soft_wrap=True)
            return resumed.path
    console.print(Text(_heading(job, learner)))
    with workers or nullcontext(), disk_errors_explained(run):
        folder = resumed or PolicyFolder(next_folder(run.path / "policies"))
        with RunFolder(folder.path).locked():
            for name, content in files.items():
                replace_file(folder.path / "code" / name, content)
            folder.write_record(record)
            log_file.open(folder.path / "optimize.log")
            with FolderRecorder(folder.path, folder.weights, console) as recorder:
                if workers:
                    workers.run(PolicyWork(run, job, reward, learner.optimiser), recorder)
                    learner.model.load_state_dict(read_tensors(folder.weights)[0])
                else:
                    learner.learn(recorder, recorder.resumed)
            write_verdict(arena, _try(learner), folder.path, console)
            folder.write_record(record.model_copy(update={"finished": True}))
    console.print(Text(f"The policy and its verdict are in {folder.path}"), soft_wrap=True)
    return folder.path


def write_verdict(arena: Arena, trial: Trial, folder: Path, console: Console) -> None:
    replace_file(folder / "verdict.json", trial.verdict.model_dump_json(indent=1).encode())
    plot_verdict(arena, trial, folder / "verdict.png")
    console.print(verdict_table(trial.verdict))


def _try(learner: PolicyLearner) -> Trial:
    model = learner.model
    learner.seeds.turn_globals_to("verdict")
    if not isinstance(model, Parameters):
        return judge(learner.arena, model.acting, "the new policy")
    trial = judge(learner.arena, model.acting, "the tuned controller")
    cells = zip(model.slots, model.cells[0].tolist(), strict=True)
    found = f"The tuned parameters are {', '.join(f'{slot.column.name} = {cell:.5g}' for slot, cell in cells)}."
    return trial._replace(verdict=trial.verdict.model_copy(update={"sentences": (*trial.verdict.sentences, found)}))


def _record(run: RunFolder, job: PolicyJob, learner: PolicyLearner, files: dict[str, bytes]) -> PolicyRecord:
    fingerprints = {
        "simulator": hashlib.sha256(run.weights.read_bytes()).hexdigest(),
        "data": job.logs.fingerprint(),
        "reward": hashlib.sha256(repr(sorted(files.values())).encode()).hexdigest(),
    }
    return PolicyRecord(
        actions=job.actions,
        optimiser=learner.optimiser,
        settings=job.settings,
        seed=job.seed,
        fingerprints=fingerprints,
    )


def _heading(job: PolicyJob, learner: PolicyLearner) -> str:
    actions = "; ".join(f"{name} from {', '.join(inputs)}" if inputs else name for name, inputs in job.actions.items())
    return f"Optimising {actions}. Optimiser: {learner.optimiser}" + (
        f" ({learner.reason})." if learner.reason else "."
    )
