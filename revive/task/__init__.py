"""What the user declares: the graph, its columns, their Python files and the settings."""

from revive.task.column_keys import resampling_rules
from revive.task.columns import WEEKDAYS, ClockKind, Column
from revive.task.dates import DATE_ORDERS, date_formats
from revive.task.durations import duration_steps, format_duration, parse_duration
from revive.task.graph import STEP, TRAJECTORY, Effect, Memory, Node, Stack, Task, ancestors
from revive.task.layout import EPOCHS, MAX_GAP_ROWS, Dialect, Layout, Marker, Resampling, parse_dialect
from revive.task.names import folded, short_names, shorten, without_unit
from revive.task.parsing.extra_externals import spare_columns, with_externals
from revive.task.parsing.node_entries import NETWORK_KEYS, USER_LOSS_PREFIX
from revive.task.parsing.place import Place, near_miss
from revive.task.parsing.schema import Entry, Flag, Name, Number, Whole, expecting, list_like, mapping_like
from revive.task.parsing.task_file import parse_task, read_task
from revive.task.parsing.yaml_file import parse_yaml, read_yaml
from revive.task.physics import Physics, Quantity
from revive.task.settings.aliases import RENAMED, former_names, present_name
from revive.task.settings.control import (
    FARTHEST_AHEAD,
    HOTTEST,
    ControlSettings,
    ForecastSettings,
    Limit,
    OptimiserName,
    Reading,
    SearchSettings,
    VerdictSettings,
)
from revive.task.settings.learning import (
    AdversarialSettings,
    GateSettings,
    MatcherGroup,
    ModelSettings,
    RunSettings,
    Settings,
)
from revive.task.settings.shapes import ActivationName, LeastSteps, NetworkShape, NormalizationName, Section, Steps
from revive.task.settings.sources import Config, flatten, read_settings
from revive.task.user_code import LOSS_ARGUMENTS, Expert, Rule, UserCode, UserFunction, UserLoss, experts_only
from revive.task.user_modules import importing_from, load_module, run_file, user_error, with_imports
from revive.task.wiring import same_step_inputs
