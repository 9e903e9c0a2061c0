"""Interrupts a search and resumes it, with an embedded Ray each time. `test_ray.py` runs it in a namespace."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

from cluster.confinement import listening, require_confinement
from cluster.curves import plant_with_curves

from revive.cli import main
from revive.cluster.trial_log import TrialLog

require_confinement()
folder, seen = Path(sys.argv[1]), {}


def add_or_interrupt(self, add=TrialLog.add, **figures):
    trial = add(self, **figures)
    if trial.number == 2:
        seen["listening"] = listening()
        signal.raise_signal(signal.SIGINT)
    return trial


TrialLog.add = add_or_interrupt
os.chdir(folder)
plant, space = plant_with_curves(folder), folder / "space.yaml"
space.write_text("cloning.lr: {low: 1e-3, high: 0.1, log: true}\ntransition: {width: [4, 16]}")
more = ["--space", space, "--trials", 7, "--set", "free_run.steps=0", "adversarial.rounds=1"]
seen["interrupted"] = main(plant.command(folder / "search", *more, name="search"))
shutil.copytree(folder / "search", folder / "interrupted")
seen["resumed"] = main(plant.command(folder / "search", *more, "--resume", name="search"))
(folder / "seen.json").write_text(json.dumps(seen))
