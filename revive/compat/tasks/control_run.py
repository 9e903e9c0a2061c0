"""The run in which a policy is trained: the project's simulator, under the YAML that this command was given."""

from collections.abc import Collection
from pathlib import Path

from revive.compat.config.task_changes import node_settings, with_node_settings
from revive.compat.log_folder import LogFolder, read_env
from revive.compat.models.packing import unpack
from revive.compat.models.virtual_env import VirtualEnv
from revive.compat.project import Project
from revive.compat.tasks.earlier_env import as_earlier_run, kept_networks
from revive.compat.tasks.venv_task import train
from revive.pipelines.refit.earlier_run import EarlierRun
from revive.store import RunFolder
from revive.task import NETWORK_KEYS, Task, read_settings
from revive.terminal import new_console


def control_run(project: Project, folder: LogFolder, env_path: Path | None, targets: Collection[str]) -> RunFolder:
    """`venv_train` if it holds this simulator and task, or else a new `policy_train/run`. Only `targets` may change."""
    env = read_env(env_path or folder.env)
    files, same_task = env.packed["files"], _is_same_task(project.task, env)
    if same_task and all(_holds(folder.run.path / name, content) for name, content in files.items()):
        return folder.run
    run = RunFolder(folder.policy_train / "run")
    kept = kept_networks(project.task, env.simulator.task, free=targets)
    folder.set_aside([folder.policy_train])
    if same_task:
        unpack(env.packed, run.path)
    else:
        _extend(project, as_earlier_run(env), kept, run)
    return run


def _extend(project: Project, earlier: EarlierRun, kept: list[str], run: RunFolder) -> None:
    """The simulator's networks stay as they are. New ones are cloned, so that the verdict has an old controller."""
    cloning = len(kept) < len(project.task.networks)
    networks = [name for name in kept if not project.task.nodes[name].physics]
    frozen = {name: _as_trained(name, project.task, earlier.simulator.task) | {"freeze": cloning} for name in networks}
    changes = {"free_run.steps": 0, "adversarial.rounds": 0, "data.strict": project.training.settings.data.strict}
    settings = read_settings(earlier.record.settings, changes | {"refit.effort": 0})
    job = project.job(with_node_settings(project.task, frozen), settings, with_rules=False)
    train(job, run, project, new_console(quiet=True), earlier)


def _as_trained(name: str, task: Task, earlier: Task) -> dict[str, object]:
    shape = {key: value for key, value in node_settings(earlier, name).items() if key in NETWORK_KEYS}
    rest = {key: value for key, value in node_settings(task, name).items() if key not in NETWORK_KEYS}
    return {key: value for key, value in (rest | shape).items() if key != "loss_type"}


def _is_same_task(task: Task, env: VirtualEnv) -> bool:
    def outline(each: Task) -> object:
        nodes = [(node.name, node.inputs, node.function, node.custom) for node in each.nodes.values()]
        return nodes, each.columns, each.stacks, each.tunable

    code = {name.removeprefix("code/"): text for name, text in env.packed["files"].items() if name.startswith("code/")}
    experts = [name for name in code if not name.startswith(("losses/", "rules/"))]
    same_code = all(_holds(task.path.parent / name, code[name]) for name in experts)
    return same_code and outline(task) == outline(env.simulator.task)


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content
