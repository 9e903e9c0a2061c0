"""`logs/<run_id>`: the files that REVIVE's scripts expect, and an ordinary run in `venv_train`."""

import json
import pickle
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from loguru import logger

from revive.compat.models.policy_model import PolicyModel
from revive.compat.models.virtual_env import VirtualEnv
from revive.errors import ReviveError, writing
from revive.files import folder_made, move, remove, replace_file
from revive.store import RunFolder

_PICKLE_PROTOCOL = 4


class LogFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.log = path, path / "revive.log"
        self.env, self.policy = path / "env.pkl", path / "policy.pkl"
        self.run, self.venv_tune = RunFolder(path / "venv_train"), path / "venv_tune"
        self.policy_train, self.policy_tune = path / "policy_train", path / "policy_tune"

    def set_aside(self, parts: Iterable[Path]) -> None:
        """REVIVE writes over an earlier run of the same name. Here its parts move to a folder `former-N`."""
        if not (present := [part for part in parts if part.exists()]):
            return
        for part in filter(Path.is_dir, present):
            with RunFolder(part).locked():
                pass  # refuses a run that another process is writing
        former = next(path for number in count(1) if not (path := self.path / f"former-{number}").exists())
        with writing(former, "Nothing was lost, so run the script again."), folder_made(former):
            for part in present:
                move(part, former / part.name)
        logger.info(f"The earlier {', '.join(part.name for part in present)} moved to {former}.")

    def results(self) -> list[Path]:
        """The paths of the simulator and of all that was made from it."""
        exported = [path.with_suffix(".onnx") for path in (self.env, self.policy)]
        notes = [self.path / name for name in ("graph.pkl", "train_venv.json", "parameters.json")]
        return [self.run.path, self.env, self.policy, self.policy_train, self.policy_tune, *exported, *notes]

    def write_model(self, model: VirtualEnv | PolicyModel, path: Path, copy: Path) -> None:
        """Pickles the model to both paths, and exports an ONNX file beside the first."""
        write_pickle(path, model)
        write_pickle(copy, model)
        exported = path.with_suffix(".onnx")
        remove(exported)
        try:
            model.export2onnx(exported, verbose=False)
        except ReviveError as error:
            logger.warning(f"There is no {exported.name}. {error}")

    def write_json(self, name: str, content: Any) -> None:
        replace_file(self.path / name, json.dumps(content, indent=1).encode())

    def write_yaml(self, name: str, content: Mapping[str, Any]) -> Path:
        replace_file(self.path / name, yaml.safe_dump(dict(content)).encode())
        return self.path / name


def write_pickle(path: Path, content: object) -> None:
    replace_file(path, pickle.dumps(content, _PICKLE_PROTOCOL))


def read_env(path: Path) -> VirtualEnv:
    try:
        env = pickle.loads(path.read_bytes())
    except OSError as error:
        raise ReviveError(
            f"{path}: cannot read the simulator ({error.strerror}). Train one under this --run_id first, with -vm once."
        ) from None
    except (pickle.UnpicklingError, AttributeError, EOFError, ImportError, IndexError, ValueError):
        env = None
    if not isinstance(env, VirtualEnv):
        raise ReviveError(f"{path} is damaged, or REVIVE itself wrote it. Train the simulator again, with -vm once.")
    return env
