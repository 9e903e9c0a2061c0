"""Each mistake in a `physics` section or in its function is named before anything is written."""

import numpy as np
import pytest
import yaml
from physics_plants import LAG, QUICK, SPRING

import revive

LOGS = SPRING.logs(60)


def node(metadata):
    return metadata["physics"]["next_x"]


def mass(metadata):
    return node(metadata)["parameters"]["mass"]


def second_node(metadata):
    metadata["graph"]["next_u"] = ["u"]
    metadata["physics"]["next_u"] = {"rates": "laws.rates", "parameters": {"mass": {"start": 1}}}


def hidden_input(metadata):
    metadata["graph"] |= {"h": ["u"], "next_x": ["x", "u", "h"]}
    metadata["columns"].append({"h": {"dim": "h", "type": "continuous"}})


SECTIONS = {
    "needs its `period`": lambda m: m.pop("data"),
    "'next_y' is not a node of the graph. Did you mean 'next_x'": lambda m: m.update(physics={"next_y": node(m)}),
    "`rates` is missing": lambda m: node(m).pop("rates"),
    "'paramters' is not a key of a node's physics. Did you mean 'parameters'": lambda m: node(m).update(paramters={}),
    "physics > next_x: there is no file": lambda m: node(m).update(rates="law.rates"),
    "no function 'rate'": lambda m: node(m).update(rates="laws.rate"),
    "parameters > mass: `start` is missing": lambda m: mass(m).pop("start"),
    "mass: expected a mapping such as `{start: 20}`, but found 50": lambda m: node(m)["parameters"].update(mass=50),
    "mass > start: expected a finite number": lambda m: mass(m).update(start="heavy"),
    "`start` is 8, which is outside its range, 10 to inf": lambda m: mass(m).update(min=10),
    "`min` is 0, which is not below `max`": lambda m: mass(m).update(max=0),
    "'fixed' is not a key of a hidden state": lambda m: node(m)["hidden"]["speed"].update(fixed=True),
    "'u' is a column too": lambda m: node(m)["hidden"].update(u={"start": 0}),
    "passes the limit of 16": lambda m: node(m)["hidden"].update({f"h{at}": {"start": 0} for at in range(15)}),
    "passes the limit of 64": lambda m: node(m)["parameters"].update({f"p{at}": {"start": 0} for at in range(64)}),
    "`loss_type` is for a network": lambda m: m.update(nodes={"next_x": {"loss_type": "mse"}}),
    "`freeze` is for a network": lambda m: m.update(nodes={"next_x": {"freeze": True}}),
    "has an expert function": lambda m: m.update(expert_functions={"next_x": {"node_function": "laws.rates"}}),
    "belong to a node `next_x`. 'u' is none": lambda m: m.update(
        graph=m["graph"] | {"u": ["x"]}, physics={"u": node(m)}
    ),
    "add it to the inputs": lambda m: m.update(graph={"u": ["x"], "next_x": ["u"]}),
    "'y' is category": lambda m: m["columns"][0]["y"].update(type="category", values=[0, 1]),
    "has a parameter 'mass' too": second_node,
    "need 'h', which has no data": hidden_input,
    "gives -?(inf|nan) as the rate of 'speed'.*row 1 of the logs, where y = ": lambda m: mass(m).update(start=0),
}
FUNCTIONS = {
    "'mas' is no input of the node, hidden state or parameter. Did you mean 'mass'": ('p["mass"]', 'p["mas"]'),
    "'sped' is no input.*Did you mean 'speed'": ('{"y": x["speed"]', '{"y": x["sped"]'),
    "'mass' is in its second argument": ('p["mass"]', 'x["mass"]'),
    "gives no rate for 'y'": ('"y": x["speed"], ', ""),
    "rate for 'speeed'.*Did you mean 'speed'": ('"speed": (', '"speeed": ('),
    "rate for 'u', which is no hidden state and no column of 'x'": ('{"y"', '{"u": 0, "y"'),
    "two rates for 'y'": ('{"y"', '{"x.y": 0, "y"'),
    "must return a dict": (SPRING.body, '[x["speed"], x["u"]]'),
    "gives nan as the rate of 'y'": ('{"y": x["speed"]', '{"y": x["u"].sqrt()'),
    "use torch.where": ('{"y": x["speed"]', '{"y": max(x["speed"], 0)'),
    "rate of 'y' must be a tensor of the shape.*but is ndarray": (
        '{"y": x["speed"]',
        '{"y": np.array(x["u"].tolist())',
    ),
    "changes its arguments.*in place of": ('{"y": x["speed"]', '{"y": x["speed"].add_(1)'),
    "changes its arguments.*Write": ('(x["u"] -', '(x["u"].mul_(2) -'),
    "no random numbers": ('{"y": x["speed"]', '{"y": torch.randn_like(x["speed"])'),
    "must not change its arguments": ('p["mass"]', 'p["mass"].mul_(2)'),
    "element by element": ('{"y": x["speed"]', '{"y": x["speed"] - x["speed"].mean()'),
}


def assert_refused(task, message, logs=LOGS):
    with pytest.raises(revive.ReviveError, match=message):
        revive.train(task, logs, task.parent / "run", overrides=QUICK)
    assert not (task.parent / "run").exists()


@pytest.mark.parametrize("message", SECTIONS)
def test_in_the_task_file(tmp_path, message):
    task = SPRING.write(tmp_path)
    document = yaml.safe_load(task.read_text())
    SECTIONS[message](document["metadata"])
    task.write_text(yaml.safe_dump(document, sort_keys=False))
    assert_refused(task, message)


@pytest.mark.parametrize("message", FUNCTIONS)
def test_in_the_function(tmp_path, message):
    assert_refused(SPRING.changed(body=SPRING.body.replace(*FUNCTIONS[message])).write(tmp_path), message)


def test_check_tries_the_function_too(tmp_path, command):
    np.savez(tmp_path / "logs.npz", **LOGS)
    for plant, status in ((SPRING, 0), (SPRING.changed(body=SPRING.body.replace("mass", "mas")), 1)):
        found, printed = command(["check", str(plant.write(tmp_path)), "--data", str(tmp_path / "logs.npz")])
        assert (bool(found), "Did you mean 'mass'" in printed) == (bool(status), bool(status))


def test_too_few_readings(tmp_path):
    assert_refused(SPRING.write(tmp_path), "at least 23 readings.*have 20", SPRING.logs(20))


@pytest.mark.usefixtures("no_summary")
def test_a_nan_beyond_the_logs_is_reported_and_not_returned(tmp_path):
    loaded = revive.load(LAG.changed(body=LAG.body.replace("]}", '] + 0 * (x["u"] + 1.5).log()}')).train(tmp_path))
    with pytest.raises(revive.ReviveError, match=r"rates\(\) in .*laws.py gave NaN"):
        loaded.rollout({"x": [[0]]}, {"u": np.full((1, 3, 1), -2)})
    assert np.isfinite(loaded.rollout({"x": [[0]]}, {"u": np.zeros((1, 3, 1))})["next_x"]).all()
