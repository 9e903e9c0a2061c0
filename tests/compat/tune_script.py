"""Runs a project's train.py in `tune` mode, which starts Ray. `test_server.py` runs it in a network namespace."""

import json
import os
import runpy
import sys
from pathlib import Path

from cluster.confinement import require_confinement
from compat.projects import hurried

require_confinement()
os.chdir(sys.argv[1])
sys.argv = json.loads(Path("command.json").read_text())
with hurried():
    runpy.run_path("train.py", run_name="__main__")
