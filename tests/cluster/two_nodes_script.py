"""Starts a cluster of two nodes and uses it as a user would. `test_ray.py` runs it in a namespace."""

import io
import json
import shutil
import socket
import subprocess
import sys
import time
from contextlib import redirect_stderr
from pathlib import Path

import ray.cluster_utils
import torch
from cluster.confinement import require_confinement
from run_plants import Plant

from revive.cli import main
from revive.cluster.connection import confined, dead_proxy, unused_port

require_confinement()
folder, seen = Path(sys.argv[1]), {}
NOTES = f"""
import os, pathlib, sys

def note(kwargs, fit=fit):
    if node := os.environ.get("RANK") and sys.modules["ray"].get_runtime_context().get_node_id():
        path = pathlib.Path({str(folder)!r}, "node-" + node)
        if not path.exists():  # workers outlive the driver, and a rewrite would empty the file while it is read
            path.write_text(__file__)
    return fit(kwargs)

fit = note
"""
DRIVER = """
import pathlib, shutil, sys, time
import revive.cli, revive.cluster.workers as workers
from revive.store.recorder import FolderRecorder

def hide_files_then_run(self, factory, recorder, run=workers.RayWorkers.run):
    shutil.rmtree(pathlib.Path(sys.argv[2]).parent)
    run(self, factory, recorder)

def write_then_hang(self, checkpoint, write=FolderRecorder.checkpoint):
    write(self, checkpoint)
    if checkpoint.phase == "adversarial" and checkpoint.step:
        (self._metrics.parents[1] / "hanging").touch()
        time.sleep(600)

workers.RayWorkers.run, FolderRecorder.checkpoint = hide_files_then_run, write_then_hang
sys.exit(revive.cli.main(sys.argv[1:]))
"""


def fresh_plant():
    plant = Plant(folder / "plant", user_code=True)
    plant.code["losses"].write_text(plant.code["losses"].read_text() + NOTES)
    return plant


def attempt(name, arguments):
    with redirect_stderr(io.StringIO()) as printed:
        seen[name] = main(arguments), printed.getvalue()


def kill_the_driver(address):
    """The user's files are gone by the time that the workers start, as if these were on other machines."""
    arguments = fresh_plant().command(folder / "run", "--address", address, "--workers", 2)
    with subprocess.Popen([sys.executable, "-c", DRIVER, *arguments]) as driver:
        while not (folder / "hanging").exists() and driver.poll() is None:
            time.sleep(0.1)
        driver.kill()
    seen["nodes"] = [path.read_text() for path in folder.glob("node-*")]
    shutil.copytree(folder / "run", folder / "killed")


with confined(), socket.socket() as closed, dead_proxy(closed):
    cluster = ray.cluster_utils.Cluster()
    try:
        node = {"num_cpus": 1, "resources": {"TPU": 0}, "object_store_memory": 10**8}
        cluster.add_node(include_dashboard=False, **node)
        cluster.add_node(num_gpus=0 if torch.cuda.is_available() else 1, **node)  # a card that torch cannot use
        there = ["--address", cluster.address]
        attempt("too many", fresh_plant().command(folder / "too many", *there, "--workers", 3))
        attempt(
            "nobody there", fresh_plant().command(folder / "nobody there", "--address", f"127.0.0.1:{unused_port()}")
        )
        kill_the_driver(cluster.address)
        device = "cpu" if torch.cuda.is_available() else "auto"
        attempt("resumed", fresh_plant().command(folder / "run", *there, "--workers=1", "--resume", "--device", device))
    finally:
        cluster.shutdown()
(folder / "seen.json").write_text(json.dumps(seen))
