"""From config.json and flags to our settings."""

import json
import runpy
from pathlib import Path

import pytest
from compat.projects import entries
from loguru import logger

from revive.compat.config.choices import Choices
from revive.compat.config.keys import SECTIONS
from revive.compat.config.translation import changed, for_control, for_training, warn_of_unused
from revive.errors import ReviveError

ROWS = 1000
OTHER_VALUES = {
    "val_split_mode": "inside_traj",
    "venv_algo": "bc",
    "venv_metric": "wdist",
    "policy_algo": "sac",
    "continuous_distribution_type": "normal",
    "matching_nodes": "x u",
    "matching_fit_nodes": "u",
    "state_nodes": "x",
    "generator_algo": "svg",
    "std_adapt_strategy": "max",
    "birnn": "1 --matcher_type gru",
    "matcher_sample": "0",
    "backbone": "transformer",
    "matcher_type": "lstm",
    "activation": "tanh",
    "normalization": "ln",
}


@pytest.fixture
def translate(tmp_path):
    """Gives the changed settings of both commands, and the warnings."""

    def run(flags="", config=None):
        path, warnings = tmp_path / "config.json", []
        path.write_bytes(config if isinstance(config, bytes) else json.dumps(config or {}).encode())
        sink = logger.add(warnings.append, level="WARNING", format="{message}")
        try:
            choices = Choices(path, flags.split())
            training, control = for_training(choices, ROWS, has_gaps=False), for_control(choices, ROWS)
            warn_of_unused(choices)
        finally:
            logger.remove(sink)
        of_training = changed(training.settings)
        assert (of_training.pop("model.memory"), of_training.pop("model.candidates")) == ("none", "network")
        return of_training, changed(control.settings), "".join(warnings)

    return run


def every_key(section):
    return entries(**{name: key.default for name, key in SECTIONS[section].items()})


def other_value(key):
    if listed := next((value for name, value in OTHER_VALUES.items() if key.name.endswith(name)), None):
        return listed
    return int(not key.default) if isinstance(key.default, bool) else 7 if isinstance(key.default, int) else 0.375


@pytest.mark.parametrize("section", SECTIONS)
def test_every_key_changes_its_settings_or_is_named_with_a_reason(translate, section):
    algorithm = {"bc": "--venv_algo bc", "sac": "--policy_algo sac"}.get(section, "")
    for key in (key for key in SECTIONS[section].values() if key.reader != "server"):
        training, control, warnings = translate(f"{algorithm} --{key.name} {other_value(key)}")
        if key.reader == "nobody":
            assert f"--{key.name}: ignored. {key.note}" in warnings
        else:
            assert set(key.settings.split()) <= (training if key.reader == "train" else control).keys(), key.name


def test_a_config_of_nothing_but_revives_defaults_runs_at_ours_and_says_so(translate):
    config = {
        "base_config": every_key("base"),
        "venv_algo_config": {"revive_p": every_key("revive_p"), "revive_f": entries(anything=1)},
        "policy_algo_config": {"ppo": every_key("ppo"), "sac": every_key("sac")},
    }
    training, control, warnings = translate(config=config)
    assert (training, control) == ({}, {"verdict.horizon": 100})
    assert (warnings.count("\n"), "revive_epoch" in warnings, "bc_epoch" in warnings) == (1, True, True)
    training, _, warnings = translate("--revive_epoch 5000 -bep 0", config)
    assert (training, "revive_epoch" in warnings) == ({"adversarial.rounds": 5000, "cloning.steps": 0}, False)


def test_the_command_line_wins_and_the_loser_is_named(translate):
    config = {"venv_rollout_horizon": 24, "venv_algo_config": {"revive_p": entries(d_lr=0.0003, g_steps=3)}}
    training, _, warnings = translate("-vrh 9 --d_lr=1e-2", config)
    assert training == {
        "adversarial.horizon": 9,
        "selection.horizon": 9,
        "adversarial.matcher.lr": 0.01,
        "adversarial.generator_steps": 3,
    }
    assert "sets venv_rollout_horizon to 9" in warnings


def test_a_shared_name_sets_both_trainers(translate):
    assert translate("--g_lr 0.125")[:2] == ({"adversarial.lr": 0.125}, {"optimiser": "ppo", "ppo.lr": 0.125})


def test_passes_over_the_data_become_steps(translate):
    training, control, _ = translate("--bc_epoch 3 --bc_batch_size 400 --policy_bc_epoch 2 -bpi 0")
    assert (training["cloning.steps"], control["imitation.steps"]) == (8, 8)


def test_each_matcher_gets_its_own_nodes(translate):
    keys = entries(
        matching_nodes=[["x", "u"], ["x", "next_x"]], matching_fit_nodes=[["u"], ["next_x"]], state_nodes="auto"
    )
    assert translate(config={"venv_algo_config": {"revive_p": keys}})[0] == {
        "adversarial.matcher.groups": [
            {"sees": ["x", "u"], "trains": ["u"]},
            {"sees": ["x", "next_x"], "trains": ["next_x"]},
        ]
    }


def test_values_that_are_valid_only_together_are_both_taken(translate):
    training, _, warnings = translate("--matcher_loss_low 1.3 --matcher_loss_high 1.4")
    assert (training, warnings) == ({"adversarial.gate.low": 1.3, "adversarial.gate.high": 1.4}, "")


@pytest.mark.parametrize(
    ("flags", "config", "warning"),
    [
        ("--revive_epochs 5", {}, "Did you mean --revive_epoch?"),
        ("--sac_epoch 5", {}, "neither revive_p nor ppo has that key"),
        ("--birnn 1", {}, "--birnn: ignored, because adversarial.matcher: `bidirectional` needs"),
        ("--venv_algo revive_t", {}, "revive_t runs as revive_p"),
        ("--venv_algo revive_f", {}, "revive_f runs as revive_p"),
        ("", {"policy_algo_config": {"ppo": entries(ppo_epochs=3)}}, "Did you mean 'ppo_epoch'?"),
    ],
)
def test_what_is_not_honoured_is_named(translate, flags, config, warning):
    training, control, warnings = translate(flags, config)
    assert (training, control, warning in warnings) == ({}, {}, True)


def test_the_scripts_own_flags_draw_no_warning(translate):
    assert translate("-df a.npz -cf a.yaml -vm once --policy_mode None --run_id=a --debug -gs 3") == ({}, {}, "")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_and_type_it(translate, encoding):
    keys = [{"name": "ppo_epoch", "type": "int", "default": 80.0, "abbreviation": "pep", "description": "轮数"}]
    config = {"policy_algo_config": {"ppo": keys}, "ignore_check": "True", "val_split_ratio": "0.25"}
    content = json.dumps(config, indent=1, ensure_ascii=False).replace("\n", "\r\n").encode(encoding)
    assert translate(config=content)[:2] == (
        {"data.split_ratio": 0.25, "data.strict": False},
        {"optimiser": "ppo", "ppo.steps": 80},
    )
    assert translate("-pep 3", content)[1]["ppo.steps"] == 3


@pytest.mark.parametrize(
    ("flags", "config", "message"),
    [
        ("", b'{"a": 1,}', "not valid JSON.*line 1"),
        ("", b"[" * 100_000, "not valid JSON"),
        ("", b"[]", "expected a mapping"),
        ("", {"base_config": [{"name": "mixture", "value": 2}]}, "a `name` and a `default`"),
        ("", {"mixture": 2.5}, "at mixture: expected a whole number"),
        ("", {"train_settings": {"cloning.step": 1}}, "train_settings.*Did you mean 'cloning.steps'"),
        ("--revive_epoch", {}, "--revive_epoch: expected a whole number"),
        ("--venv_algo revive_q", {}, "not an algorithm"),
    ],
    ids=range(8),
)
def test_a_mistake_is_refused_with_its_place(translate, flags, config, message):
    with pytest.raises(ReviveError, match=message):
        translate(flags, config)


def test_search_values_become_a_space(tmp_path):
    keys = [
        {"name": "d_lr", "default": 6e-4, "search_mode": "continuous", "search_values": [1e-3, 1e-5]},
        {"name": "policy_hidden_features", "default": 256, "search_mode": "grid", "search_values": [64, 128.0]},
        {"name": "g_lr", "default": 4e-5, "search_mode": "continuous", "search_values": [1e-6, 1e-3], "tune": False},
        {"name": "g_steps", "default": 1, "search_mode": "discrete", "search_values": [1, 3]},
    ]
    (tmp_path / "config.json").write_text(json.dumps({"venv_algo_config": {"revive_p": keys}}))
    assert for_training(Choices(tmp_path / "config.json", ["--g_steps", "2"]), ROWS, False).space() == {
        "adversarial.matcher.lr": {"low": 1e-5, "high": 1e-3, "log": True},
        "policy.width": [64, 128],
    }


def test_the_page_of_keys_is_fresh():
    generator = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "generate.py"))
    assert generator["MOVING_PAGE"].read_text(encoding="utf-8") == generator["moving_page"](), "Run `make docs`."
