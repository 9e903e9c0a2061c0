"""Finds controllers that look a day ahead from a house's logs, and plays them on the true house.

    python benchmarks/planning.py --out FOLDER planner network switching speed

The house is generated. A run that is in FOLDER already is used again, and then `train` is not timed.
`speed` compares with do-mpc if that is installed.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from baselines import nonlinear_mpc
from scoring import house
from scoring.house import DAY, Control, World

import revive
from revive.pipelines.export import export

LEAST = 4  # steps on and off
ON_OFF = [{"column": "power", "off": 0, "min": 3, "max": 3, "min_on": LEAST, "min_off": LEAST}]


def inputs(world: World, t: int, air: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    known = {"external": world.external, "tariff": world.tariff}
    now = {name: cells[:, t] for name, cells in known.items()} | {"state": air[:, None]}
    return now, {name: cells[:, t + 1 : t + 1 + DAY] for name, cells in known.items()}


def loaded(folder: Path, world: World, first_day: Control) -> Control:
    """It only watches on the first day, so that it has a history when it takes over."""
    policy, applied = revive.load_policy(folder.parents[1], int(folder.name)), None

    def control(t: int, air: np.ndarray, true: np.ndarray) -> np.ndarray:
        nonlocal applied
        advice = np.asarray(policy.infer(*inputs(world, t, air), applied))[:, 0]
        applied = {"action": (first_day(t, air, true) if t < DAY else advice)[:, None]}
        return applied["action"][:, 0]

    return control


def exported(folder: Path, world: World, first_day: Control) -> Control:
    """As `loaded`, in ONNX Runtime."""
    export(folder.parents[1], folder / "policy.onnx", number=int(folder.name))
    session = onnxruntime.InferenceSession(folder / "policy.onnx")
    memory = np.zeros((len(world.gains), session.get_inputs()[-1].shape[1]), np.float32)

    def control(t: int, air: np.ndarray, true: np.ndarray) -> np.ndarray:
        nonlocal memory
        now, ahead = inputs(world, t, air)
        given = now | {f"forecast_{name}": cells for name, cells in ahead.items()} | {"memory": memory}
        advice, memory = session.run(None, {name: cells.astype(np.float32) for name, cells in given.items()})
        memory[:, 2] = first_day(t, air, true) if t < DAY else advice[:, 0]
        return memory[:, 2].astype(float)

    return control


def week(control: Callable[[World], Control], seed: int, houses: int = 4) -> house.Played:
    """Seven days, after one that does not count."""
    rng = np.random.default_rng(seed)
    world = house.make_world(houses, 9, rng)
    return house.Played(*(cells[:, DAY:] for cells in house.play(control(world), world, 8 * DAY, rng)))


def share(make: Callable[[World, Control], Control], seed: int) -> dict[str, float]:
    def oracle(world: World) -> Control:
        usual, best = house.thermostat(world), house.oracle(world)
        return lambda t, *seen: (usual if t < DAY else best)(t, *seen)

    controls = {"thermostat": house.thermostat, "oracle": oracle, "policy": lambda w: make(w, house.thermostat(w))}
    cost = {name: float(week(control, seed).cost.mean()) * DAY for name, control in controls.items()}
    won = (cost["thermostat"] - cost["policy"]) / (cost["thermostat"] - cost["oracle"])
    return {f"{name}_euros_a_day": euros for name, euros in cost.items()} | {"share": won}


def against_its_verdict(folder: Path) -> dict[str, float]:
    """The true house's cost from the verdict's starts, in the same weather and with the same unlogged gains."""
    verdict, (world, played, _) = json.loads((folder / "verdict.json").read_text()), house.history()
    firsts, steps = np.array(verdict["first_rows"]), verdict["horizon"]
    rows = np.minimum(firsts[:, None] + np.arange(-DAY, steps + DAY), played.air.shape[1] - 1)
    around = World(*(cells[0, rows.clip(min=0)] for cells in world))
    control = loaded(folder, around, lambda t, *_: played.power[0, rows[:, t].clip(min=0)])
    for t in range(DAY):
        control(t, played.air[0, rows[:, t].clip(min=0)], played.true[0, firsts])
    later = World(*(cells[:, DAY:] for cells in around))
    rng, true = np.random.default_rng(0), played.true[0, firsts]
    cost = house.play(lambda t, *seen: control(t + DAY, *seen), later, steps, rng, true).cost.sum(1).mean()
    estimate = -verdict["new"]["returns"]["mean"]
    return {"estimated_cost": estimate, "true_cost": float(cost), "error": float(estimate / cost - 1)}


def breaches(power: np.ndarray) -> int:
    """Values that are neither off nor on, and whole runs that are too short."""
    lengths = np.concatenate([np.diff(np.flatnonzero(np.diff(row > 0))) for row in power])
    return int((~np.isin(power, (0, house.MOST))).sum() + (lengths < LEAST).sum())


def switching(folder: Path, seed: int) -> dict[str, float]:
    """The thermostat's target is the best for this very week."""
    costs = {
        target: float(week(lambda _, at=target: house.switching_thermostat(at, LEAST), seed, 15).cost.mean()) * DAY
        for target in np.arange(19.5, 22, 0.1).tolist()
    }
    target = min(costs, key=costs.__getitem__)
    played = week(lambda world: loaded(folder, world, house.switching_thermostat(target, LEAST)), seed, 15)
    figures = {"thermostat_euros_a_day": costs[target], "policy_euros_a_day": float(played.cost.mean()) * DAY}
    return figures | {"steps": played.power.size, "breaches": breaches(played.power)}


def speed(folder: Path, seed: int) -> dict[str, float]:
    """Seconds for each of a day's decisions in one house. Both controllers see the same states, in turn."""
    rng = np.random.default_rng(seed)
    world = house.make_world(1, 4, rng)
    controls = {"planner": loaded(folder, world, house.thermostat(world))}
    controls |= {"do_mpc": nonlinear_mpc.controller(world)} if find_spec("do_mpc") else {}
    seconds: dict[str, list[float]] = {name: [] for name in controls}

    def timed(*seen: np.ndarray) -> np.ndarray:
        answers = []
        for name, control in controls.items():
            began = time.perf_counter()
            answers.append(control(*seen))  # type: ignore[arg-type]
            seconds[name].append(time.perf_counter() - began)
        return answers[0]

    house.play(timed, world, 2 * DAY, rng)  # type: ignore[arg-type]
    figures = {"first": lambda each: each[0], "median": np.median, "slowest_later": lambda each: max(each[1:])}
    return {f"{name}_{what}_s": float(of(each)) for name, each in seconds.items() for what, of in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measures", nargs="+", choices=["planner", "network", "switching", "speed"])
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0, help="of the training and the search")
    parser.add_argument("--weather", type=int, default=100, help="the seed of the week that is played")
    parser.add_argument("--set", nargs="*", default=[], help="settings of optimize")
    options = parser.parse_args()
    torch.set_num_threads(1)
    run, reward, logs = options.out / f"house-{options.seed}", options.out / "reward.py", house.history()[2]
    options.out.mkdir(parents=True, exist_ok=True)
    reward.write_text(house.REWARD)

    def report(measure: str, figures: dict[str, float]) -> None:
        print(json.dumps({"measure": measure} | {name: round(each, 3) for name, each in figures.items()}), flush=True)

    def found(measure: str, *settings: str) -> Path:
        began, overrides = time.process_time(), [*settings, *options.set]
        folder = revive.optimize(run, reward, seed=options.seed, forecast="24h", overrides=overrides, quiet=True)
        verdict = json.loads((folder / "verdict.json").read_text())
        report(measure, {"optimize_cpu_s": time.process_time() - began, "conclusive": verdict["conclusive"]})
        return folder

    if not run.exists():
        (options.out / "task.yaml").write_text(house.TASK)
        began = time.process_time()
        revive.train(options.out / "task.yaml", logs, run, seed=options.seed, quiet=True)
        report("train", {"cpu_s": time.process_time() - began})
    if "planner" in options.measures:
        report("planner", share(partial(loaded, planner := found("planner")), options.weather))
        report("planner", against_its_verdict(planner))
    if "network" in options.measures:
        report("network", share(partial(exported, found("network", "optimiser=gradient")), options.weather))
    if "switching" in options.measures:
        report("switching", switching(found("switching", f"limits={json.dumps(ON_OFF)}"), options.weather))
    if "speed" in options.measures:
        unjudged = "distances=[]", "verdict.horizon=1"
        report("speed", speed(found("speed", *unjudged), options.weather))
        report(
            "speed on and off",
            speed(found("speed on and off", *unjudged, f"limits={json.dumps(ON_OFF)}"), options.weather),
        )


if __name__ == "__main__":
    main()
