"""Times an adversarial round beside the textbook loop, in one process.

    python benchmarks/speed.py DATA/dmsd --batch 64 --threads 2 --device cpu
    python benchmarks/speed.py DATA/dmsd --batch 1024 --device cuda

The folder holds task.yaml and train.npz, with the arrays state, external, action, next_state and index.
"""

import argparse
import gc
import itertools
import platform
import resource
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import torch
from baselines import textbook
from baselines.logs import Log

from revive.learn.job import Job
from revive.learn.learner import Learner
from revive.task.parsing.task_file import read_task
from revive.task.settings.learning import Settings
from revive.task.settings.sources import read_settings
from revive.task.user_code import UserCode
from revive.training.gpu.acceleration import WARM_UP, choose_device
from revive.training.optimiser import Optimiser
from revive.training.process_group import ProcessGroup
from revive.training.products import fast_products
from revive.training.taping import EAGER_CALLS

TEXTBOOK = Path(__file__).resolve().parent.parent / "configs" / "textbook.yaml"


def textbook_settings(batch, overrides=()):
    rows = -(-batch * textbook.STEPS // textbook.CLONING_STEPS)
    sized = read_settings(Settings(), TEXTBOOK, {"adversarial.batch": batch, "cloning.batch": rows})
    return read_settings(sized, None, overrides)


class Rounds:
    """Calling it plays a round and reads its metrics, as training does. Evaluation is left out on both sides."""

    def __init__(self, folder, settings, device, workers=None):
        task = read_task(folder / "task.yaml")
        job = Job.read(task, folder / "train.npz", None, settings, 0, UserCode(task))
        self.learner = Learner(job, device, workers=workers)
        self.learner.prepare()
        self.phase = self.learner.phases["adversarial"]()
        self.numbers = itertools.count(settings.adversarial.warm_up + 1)

    def __call__(self):
        number = next(self.numbers)
        self.learner.seeds.reseed(number)
        with fast_products(self.phase.product_size):
            metrics = self.phase.advance(number)
        return self.phase.stop_reason(), torch.stack([figure.float() for figure in metrics.values()]).tolist()


def textbook_rounds(folder, batch, device):
    folds, _ = textbook.make_folds(Log.read(folder), batch, device=device)
    return lambda: [fold.round() for fold in folds]


def measure(build, device, rounds, clock, warm_up):
    """Seconds to set up and warm up, and the seconds of each later round."""

    def now():
        if device.type == "cuda":
            torch.cuda.synchronize()
        return clock()

    times = [now()]
    play = build()
    for _ in range(warm_up):
        play()
    times.append(now())
    for _ in range(rounds):
        play()
        times.append(now())
    return [later - earlier for earlier, later in itertools.pairwise(times)]


def peak_bytes(device):
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def report(name, build, device, rounds, clock, warm_up):
    gc.collect()
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    before = peak_bytes(device)
    set_up, *seconds = measure(build, device, rounds, clock, warm_up)
    bound = "at most " * (peak_bytes(device) == before)  # a process's peak cannot be reset
    print(
        f"{name}: {statistics.median(seconds):.4f} s a round (from {min(seconds):.4f} to {max(seconds):.4f}), "
        f"{set_up:.1f} s to set up and warm up, peak memory {bound}{peak_bytes(device) / 1e9:.2f} GB"
    )
    return statistics.median(seconds)


def report_exchanges(folder, settings):
    """What each worker would hand to all-reduce. It does not depend on the batch, so a small one is played."""
    sent = []
    small = read_settings(settings, {"adversarial.batch": 2, "cloning.batch": 2})
    play = Rounds(folder, small, torch.device("cpu"), ProcessGroup(average=sent.append))
    sent.clear()
    play()
    buffers = {id(module.gradient) for module in play.phase.modules() if isinstance(module, Optimiser)}
    for name, is_gradient in (("gradients", True), ("statistics", False)):
        sizes = [tensor.nbytes for tensor in sent if (id(tensor) in buffers) == is_gradient]
        print(f"all-reduce of {name}: {len(sizes)} calls and {sum(sizes):,} bytes a round")


def hardware(device):
    if device.type == "cuda":
        return torch.cuda.get_device_name()
    description = Path("/proc/cpuinfo")
    lines = description.read_text().splitlines() if description.exists() else []
    name = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    return f"{name}, {torch.get_num_threads()} thread(s)"


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--batch", type=int, default=1024, help="windows of 100 steps for each fold")
    parser.add_argument("--rounds", type=int, default=5, help="timed rounds, after the warm-up")
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--cpu-time", action="store_true", help="count the process's CPU seconds, on a busy machine")
    parser.add_argument("--defaults", action="store_true", help="time a round of the default settings, alone")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="change a setting of ours")
    parser.add_argument("--same-products", action="store_true", help="let the textbook loop use oneDNN where we do")
    args = parser.parse_args(arguments)
    torch.set_num_threads(args.threads)
    device, clock = choose_device(args.device), time.process_time if args.cpu_time else time.perf_counter
    changes = ["run.bfloat16=false"] * (device.type == "cpu") + args.set  # few CPUs have it, so it must be asked for
    settings = read_settings(Settings(), None, changes) if args.defaults else textbook_settings(args.batch, changes)

    print(f"{hardware(device)}; torch {torch.__version__}; batch {settings.adversarial.batch}; {clock.__name__}")
    timing, warm_up = (device, args.rounds, clock), (WARM_UP if device.type == "cuda" else EAGER_CALLS) + 1
    ours = report("revive", partial(Rounds, args.folder, settings, device), *timing, warm_up)
    if not args.defaults:
        with fast_products(args.same_products * args.batch * settings.transition.width**2):
            plain = report("textbook", partial(textbook_rounds, args.folder, args.batch, device), *timing, WARM_UP + 1)
        print(f"ratio: {plain / ours:.2f}")
    report_exchanges(args.folder, settings)


if __name__ == "__main__":
    main()
