"""Stands in for the train.py of a REVIVE project: the same imports and flags, and a polling loop."""

import argparse
import os
import time

from loguru import logger
from prettytable import PrettyTable
from revive.data.dataset import DATADIR
from revive.server import ReviveServer
from revive.utils.common_utils import load_data

import revive

parser = argparse.ArgumentParser()
FILES = {
    "-df": "--data_file",
    "-cf": "--config_file",
    "-vf": "--val_file",
    "-umf": "--user_module_file_path",
    "-mrf": "--matcher_reward_file",
    "-rf": "--reward_file",
    "-rcf": "--revive_config_file",
    "-tisf": "--tuning_initial_state_file",
}
for flags in FILES.items():
    parser.add_argument(*flags)
parser.add_argument("-tpn", "--target_policy_name")
parser.add_argument("-vm", "--venv_mode", default="tune")
parser.add_argument("-pm", "--policy_mode", default="tune")
parser.add_argument("-tm", "--tuning_mode", default="None")
parser.add_argument("--run_id")
parser.add_argument("--address")
parser.add_argument("--debug", action="store_true")
options = parser.parse_known_args()[0]

root = "." if os.path.exists(options.data_file) else DATADIR
*files, config, initial = (getattr(options, flag[2:]) for flag in FILES.values())
logger.info(f"revive {revive.__version__} from {revive.__file__}")
server = ReviveServer(
    *(file and os.path.join(root, file) for file in files),
    target_policy_name=options.target_policy_name,
    log_dir=os.path.join(os.path.dirname(os.path.abspath(__file__)), "logs"),
    run_id=options.run_id,
    address=options.address,
    venv_mode=options.venv_mode,
    policy_mode=options.policy_mode,
    tuning_mode=options.tuning_mode,
    tune_initial_state=initial and load_data(os.path.join(root, initial)),
    debug=options.debug,
    revive_config_file_path=config and os.path.join(root, config),
)
server.train()
while True:
    time.sleep(0.05)
    logs = [server.get_virtualenv_env()[1], server.get_policy_model()[1], server.get_parameter()[1]]
    if all(log["task_state"] == "End" for log in logs):
        break
for log in logs:
    table = PrettyTable(list(log))
    table.add_row(list(log.values()))
    print(table)
