"""Trains with an embedded Ray, and kills a worker on the way. `test_ray.py` runs it in a namespace."""

import hashlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import ray
from cluster.confinement import listening, require_confinement
from cluster.curves import plant_with_curves

import revive.pipelines.train
from revive.cluster.packed_job import SimulatorLearnerFactory
from revive.store.recorder import FolderRecorder

require_confinement()
folder, seen = Path(sys.argv[1]), {}
KNOCK = "import sys; from ray._raylet import GcsClient; GcsClient(address=sys.argv[1]).get_all_node_info(timeout=5)"


class Watched(SimulatorLearnerFactory):
    """The second worker dies once. Each writes down a hash of its weights at the end."""

    def __call__(self, device, workers):
        learner = super().__call__(device, workers)
        learn = learner.learn

        def watched(recorder, resumed):
            def log(line, log=recorder.log):
                if (workers.rank, line["phase"], line["step"]) == (1, "adversarial", 5) and not resumed:
                    os.kill(os.getpid(), signal.SIGKILL)
                log(line)

            recorder.log = log
            learn(recorder, resumed)
            cells = b"".join(tensor.numpy().tobytes() for tensor in learner.simulator.state_dict().values())
            ending = {"weights": hashlib.sha256(cells).hexdigest(), "resumed": [resumed.phase, resumed.step]}
            (folder / f"worker{workers.rank}.json").write_text(json.dumps(ending))

        learner.learn = watched
        return learner


def look_around(self, checkpoint, write=FolderRecorder.checkpoint):
    if not seen:
        seen["listening"] = listening()
        for name, token in {"own token": os.environ["RAY_AUTH_TOKEN"], "other token": "0" * 64}.items():
            command = [sys.executable, "-c", KNOCK, ray.get_runtime_context().gcs_address]
            variables = os.environ | {"RAY_AUTH_TOKEN": token, "RAY_py_gcs_connect_timeout_s": "2"}
            seen[name] = subprocess.run(command, env=variables, capture_output=True, text=True).stderr[-500:]
    write(self, checkpoint)


revive.pipelines.train.SimulatorLearnerFactory, FolderRecorder.checkpoint = Watched, look_around
os.chdir(folder)
before = dict(os.environ)
plant_with_curves(folder).train(folder / "run", workers=2)
seen |= {"listening after": listening(), "changed": sorted(dict(before.items() ^ os.environ.items()))}
(folder / "seen.json").write_text(json.dumps(seen))
