"""Run and policy folders, their formats and their migrations."""

from revive.store.files import (
    FORMAT,
    check_format,
    damaged,
    files_below,
    read_record,
    write_files,
    write_record,
)
from revive.store.format_1 import upgrade_checkpoint, upgrade_search
from revive.store.log_file import LogFile
from revive.store.policy_folder import (
    PolicyFolder,
    PolicyRecord,
    finished_policy,
    next_folder,
    read_scaling,
    stored_policies,
)
from revive.store.recorder import CHECKPOINT, FolderRecorder
from revive.store.run_folder import RunFolder
from revive.store.run_record import RunRecord
from revive.store.sample import read_sample
from revive.store.weights import load_weights, write_weights
