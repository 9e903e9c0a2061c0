import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from revive import ReviveError
from revive.task.settings.aliases import former_names
from revive.task.settings.control import ControlSettings
from revive.task.settings.learning import Settings
from revive.task.settings.sources import flatten, read_settings


@pytest.fixture
def from_file(tmp_path):
    def read(text, *overrides):
        (tmp_path / "my.yaml").write_text(text)
        return read_settings(Settings(), tmp_path / "my.yaml", overrides)

    return read


def test_overrides_beat_the_file_which_beats_the_base(from_file):
    read = from_file("cloning: {steps: 5, batch: 7}", "cloning.steps=8", "cloning.steps = 9")
    assert flatten(read) == flatten(Settings()) | {"cloning.steps": 9, "cloning.batch": 7}
    assert read_settings(read, {"cloning.batch": 3}).cloning.steps == 9


@pytest.mark.parametrize(
    "text",
    ["adversarial.value.lr: 0.5", "adversarial: {value.lr: 5e-1}", "adversarial.value:\n  rate: .5"],
)
def test_names_may_be_nested_or_dotted_and_leave_their_neighbours_alone(text, from_file):
    assert flatten(from_file(text)) == flatten(Settings()) | {"adversarial.value.lr": 0.5}


@pytest.mark.parametrize("text", ["", "# nothing\n", "cloning:\n  # steps: 5\n", "cloning: {}"])
def test_a_file_that_sets_nothing_changes_nothing(text, from_file):
    assert from_file(text) == Settings()


def test_every_default_can_be_written_down_and_read_back(from_file):
    assert from_file(yaml.safe_dump(flatten(Settings()))) == Settings()


def test_an_override_is_read_as_yaml(from_file):
    read = from_file("", "adversarial.matcher.groups=[{sees: [a, b]}]", "cloning.steps=1e3", "model.memory=none")
    assert (read.adversarial.matcher.groups[0].sees, read.cloning.steps, read.model.memory) == (
        ("a", "b"),
        1000,
        "none",
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cloning.step: 5", "no setting 'cloning.step'. Did you mean 'cloning.steps'"),
        ("rounds: 5", "Did you mean 'adversarial.rounds'"),
        ("epochs: 5", r"no setting 'epochs'. Names begin with one of: data, model, [a-z_, ]+\. docs/settings.md"),
        ("run.zzzzzzzzzzzz: 5", r"Choose from: (run\.\w+[,.] ?)+$"),
        ("metadata: {graph: {a: [b]}}", "looks like a task file"),
        ("clonning: {}", "no setting 'clonning'"),
        ("cloning: 5", "cloning is a section"),
        ("cloning.steps: {a: 1}", "no setting 'cloning.steps.a'"),
        ("cloning.steps: {}", "cloning.steps cannot be {}"),
        ("cloning.steps: -1", "cloning.steps cannot be -1: .*greater than or equal to 0"),
        ("cloning.steps: 1.5", "cloning.steps cannot be 1.5"),
        ("cloning.steps:", "cloning.steps cannot be None"),
        ("cloning.steps: true", "not a switch"),
        ("cloning.lr: 0,001", "cloning.lr cannot be '0,001'"),
        ("cloning.lr: .nan", "finite|nan"),
        ("adversarial.generator: PPO", "'auto', 'ppo' or 'svg'"),
        ("adversarial.gate: {low: 2, high: 1}", "adversarial.gate: `low` must not exceed `high`"),
        ("adversarial.matcher.groups: [{see: [a]}]", "'see' is not one of its keys"),
        ("adversarial.matcher.groups: [{sees:auto}]", "Put a space after the colon"),
        ("cloning.steps: 5\ncloning: {steps: 6}", "cloning.steps is set twice"),
        ("- cloning.steps=5", "holds `name: value` lines"),
    ],
)
def test_a_mistake_names_the_file_the_setting_and_the_fix(text, message, from_file):
    with pytest.raises(ReviveError, match=rf"my\.yaml.*({message})"):
        from_file(text)


@pytest.mark.parametrize(
    ("override", "message"), [("cloning.steps", "write name=value"), ("cloning.lr=0", "cannot be 0")]
)
def test_a_bad_override_is_not_blamed_on_the_file(override, message, from_file):
    with pytest.raises(ReviveError, match=f"^--set.*{message}"):
        from_file("cloning.lr: 0.1", override)


def test_a_bad_value_is_not_blamed_on_a_setting_with_a_longer_name(from_file):
    with pytest.raises(ReviveError, match=r"^--set: adversarial\.matcher\.history cannot be -1"):
        from_file("adversarial.matcher.history_every: 5", "adversarial.matcher.history=-1")


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.sampled_from([*flatten(Settings()), "cloning", "", "."]),
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["sees", 1]), inner),
        max_leaves=3,
    ),
)
def test_any_value_is_refused_with_a_message_or_survives_being_stored(name, value):
    try:
        read = read_settings(Settings(), {name: value})
    except ReviveError:
        return
    assert Settings.model_validate_json(read.model_dump_json()) == read


@pytest.mark.parametrize("base", [Settings(), ControlSettings()])
def test_a_former_name_sets_the_renamed_setting(base):
    pairs = [(name, former, value) for name, value in flatten(base).items() for former in former_names(name)]
    assert pairs
    for name, former, value in pairs:
        other = {bool: not value, str: "max", int: 7}.get(type(value), 0.125)
        assert flatten(read_settings(base, overrides={former: other})) == flatten(base) | {name: other}


def test_a_setting_under_both_its_names_is_set_twice():
    with pytest.raises(ReviveError, match=r"cloning\.lr is set twice"):
        read_settings(Settings(), {"cloning": {"rate": 0.1, "lr": 0.2}})
    assert read_settings(Settings(), {"cloning.lr": 0.1}, ["cloning.rate=0.2"]).cloning.lr == 0.2
