"""The `data` section: how tables are written, and how their rows become trajectories."""

from collections.abc import Collection
from dataclasses import dataclass, field, fields, replace
from datetime import date, tzinfo
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo

from revive.task.dates import DATE_ORDERS, parse_holidays
from revive.task.durations import parse_duration
from revive.task.parsing.place import Place
from revive.task.parsing.schema import Entry, Name, Number, Whole, expecting, one_of, to_number
from revive.task.zones import parse_zone

EPOCHS = ("unix", "spreadsheet")
MAX_GAP_ROWS = 1000
MAX_SKIPPED_ROWS = 1000

Marker = float | str
ResamplingRule = Literal["hold", "average", "interpolate", "blank"]

_SEPARATOR_WORDS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _to_seconds(value: Any) -> float | None:
    return value if type(value) in (int, float) else parse_duration(str(value))


def _to_rows(value: Any, info: ValidationInfo) -> Any:
    """A duration becomes a number of rows, if the period is known."""
    seconds, period = parse_duration(str(value)), info.data.get("period")
    return round(seconds / period) if period and seconds is not None else value


def _to_separator(value: Any) -> str | None:
    sign = _SEPARATOR_WORDS.get(str(value).lower(), str(value))
    return sign if len(sign) == 1 and sign.isascii() and not sign.isalnum() and sign not in '"\r\n\0' else None


def _known_encoding(name: Any) -> str:
    "a".encode(str(name))  # raises unless Python has a text encoding of that name
    return str(name)


_TimeColumns = Annotated[
    tuple[Name, ...], Field(min_length=1, max_length=2), expecting("one column, or two as in `[Date, Time]`", _listed)
]
_TimeFormat = Annotated[
    str,
    Field(pattern=f"%|^({'|'.join(EPOCHS)})$"),
    expecting('`unix`, `spreadsheet` or a strptime pattern in quotes, such as "%Y%m%d %H%M"'),
]
_DateOrder = Annotated[str, one_of(DATE_ORDERS, "a date order"), BeforeValidator(lambda value: str(value).lower())]
_Encoding = Annotated[str, expecting("a text encoding such as utf-8, cp1252, latin-1 or utf-16", _known_encoding)]
_Separator = Annotated[str, expecting('one character in quotes, such as ";", or the word tab', _to_separator)]
_Seconds = Annotated[float, Field(ge=1e-9, le=1e9), expecting("a duration such as 500ms, 10s, 1min or 1h", _to_seconds)]
_Rows = Annotated[Whole, BeforeValidator(_to_rows)]
_Marker = Annotated[Marker, expecting("a word or a finite number", lambda v: v if type(v) is str else to_number(v))]
_Markers = Annotated[tuple[_Marker, ...], BeforeValidator(_listed)]
_ForAll = BeforeValidator(lambda value: value if isinstance(value, dict) else {"*": value})
_MarkersByColumn = Annotated[dict[str, _Markers], _ForAll]
_RULES = get_args(ResamplingRule)


class Resampling(Entry, title="a column's resampling"):
    rule: Annotated[ResamplingRule, one_of(_RULES, "a rule"), BeforeValidator(lambda v: str(v).lower())] | None = None
    max_age: _Seconds | None = None
    """How long a reading counts. For `interpolate`, how far apart two readings may be."""


def _to_rules(value: Any) -> Any:
    """One rule, or one `{rule, max_age}`, holds for all columns."""
    is_one = not isinstance(value, dict) or (value and value.keys() <= Resampling.model_fields.keys())
    return {"*": value} if is_one else value or {"*": {}}


_Resampling = Annotated[
    Resampling, BeforeValidator(lambda v: v if isinstance(v, dict | Resampling) else {"rule": v or ""})
]


@dataclass(frozen=True)
class Dialect:
    """How one kind of table is written. The field names are the keys in the task file."""

    time: _TimeColumns = ()
    """The time column, or a date column and a time column."""
    time_format: _TimeFormat | None = None
    time_unit: _Seconds = 1.0
    """The seconds that 1 stands for in a column of elapsed or Unix time."""
    date_order: _DateOrder | None = None
    encoding: _Encoding = "utf-8"
    separator: _Separator | None = None
    decimal: Annotated[str, one_of((".", ","), "a decimal mark")] = "."
    thousands: Annotated[str | None, one_of((",", ".", " ", "'"), "a thousands mark")] = None
    skip_rows: Annotated[Whole, Field(ge=0, le=MAX_SKIPPED_ROWS)] | None = None
    sheet: Name | None = None
    tag: Name | None = None
    """In a long table, which has a row for each reading, the column that names the signal."""
    value: Annotated[tuple[Name, ...], BeforeValidator(_listed)] = ()
    """In a long table, the column that holds the reading, or one for each type of reading."""


@dataclass(frozen=True)
class Layout:
    """The `data` section. Its keys are the fields of `Dialect`, and the fields here other than `dialect`."""

    dialect: Dialect = Dialect()
    joined: tuple[Dialect, ...] = ()
    """The dialects of further tables, where they differ from the main table's."""
    period: _Seconds | None = None
    """Seconds from one row to the next."""
    episode: Name | None = None
    """The column in which each new value starts a trajectory."""
    jitter: Annotated[Number, Field(gt=0, le=0.5)] = 0.4
    """How far a step may be from a whole number of periods, in periods."""
    longest_gap: Annotated[_Rows, Field(ge=0, le=MAX_GAP_ROWS)] = 5
    """Up to this many consecutive absent rows are masked. A longer gap ends the trajectory."""
    shortest: Annotated[_Rows, Field(ge=1, le=10**9)] = 2
    """A trajectory with fewer rows is dropped."""
    missing: _MarkersByColumn = field(default_factory=dict)
    """The values that mean "no reading", by column. Those under `*` apply to every column."""
    zone: Annotated[tzinfo | None, PlainValidator(parse_zone)] = None
    """The plant's time zone. Without one, a stamp is taken as written, or in UTC if it has an offset."""
    holidays: Annotated[tuple[date, ...], PlainValidator(parse_holidays)] = ()
    times: Annotated[dict[str, _TimeColumns], expecting("a mapping such as `{Valve: Valve time}`")] = field(
        default_factory=dict
    )
    """Each column's time column, in tables that have one for each tag."""
    quality: Annotated[dict[str, Name], _ForAll] = field(default_factory=dict)
    """The column that holds each column's quality flags."""
    good: _MarkersByColumn = field(default_factory=dict)
    """The flags of a good reading, by quality column."""
    resample: Annotated[dict[str, _Resampling], BeforeValidator(_to_rules)] = field(default_factory=dict)
    """How each column's readings become rows."""

    @property
    def resamples(self) -> bool:
        """Whether readings may come at any times. Otherwise each line of a table is a row."""
        return bool(self.resample or self.times or any(each.tag for each in (self.dialect, *self.joined)))

    def quality_of(self, column: str) -> str | None:
        return self.quality.get(column, self.quality.get("*"))

    def good_in(self, quality: str) -> tuple[Marker, ...]:
        return (*self.good.get("*", ()), *self.good.get(quality, ()))

    def markers_of(self, column: str) -> tuple[Marker, ...]:
        return (*self.missing.get("*", ()), *self.missing.get(column, ()))

    def codes_of(self, column: str) -> list[float]:
        """Those of its markers that are numbers."""
        return [each for each in self.markers_of(column) if not isinstance(each, str)]


_DIALECT_KEYS = tuple(each.name for each in fields(Dialect))
_KEYS = (*_DIALECT_KEYS, *(each.name for each in fields(Layout) if each.name != "dialect"))
_NEED_TIME = (
    *("joined", "jitter", "longest_gap", "time_format", "time_unit", "date_order", "zone", "holidays"),
    *("tag", "times", "resample"),
)


def parse_layout(section: Any, place: Place) -> Layout:
    keys = _checked_keys(section, _KEYS, place)
    main = parse_dialect(keys, place)
    if main.time and "period" not in keys:
        raise place.error("`period` is missing. Add the time from one row to the next, such as `period: 1min`.")
    for key in _NEED_TIME:
        if key in keys and not main.time:
            raise (place / key).error("this needs a time column. Name it with `time`, or remove the key.")
    here, joined = place / "joined", []
    for entry in here.sequence(keys.get("joined"), "[{time: Date, separator: ';'}]"):
        dialect = parse_dialect(_checked_keys(entry, _DIALECT_KEYS, here), here)
        joined.append(replace(dialect, time=dialect.time or main.time))
    layout = place.check(Layout, keys | {"dialect": main, "joined": joined})
    if layout.good and not layout.quality:
        raise (place / "good").error("this needs a column of quality flags. Name it with `quality`, or remove the key.")
    for name in layout.good:
        (place / "good").choice(name, {"*", *layout.quality.values()}, "a quality column")
    if "*" in layout.times:
        raise (place / "times").error("name each column here, with its time column.")
    return layout


def parse_dialect(keys: dict[str, Any], place: Place) -> Dialect:
    """Ignores keys that are None or do not belong to a dialect."""
    dialect = place.check(Dialect, {key: value for key, value in keys.items() if value is not None})
    if dialect.decimal == dialect.thousands:
        raise place.error(f"{dialect.decimal!r} cannot be both `decimal` and `thousands`. Give each its own mark.")
    if (dialect.tag is None) == bool(dialect.value):
        raise place.error(
            "a long table needs both `tag` and `value`: the columns with a signal's name and its reading."
        )
    if dialect.tag and len(set(names := [dialect.tag, *dialect.value, *dialect.time])) < len(names):
        raise place.error("`tag`, `value` and `time` must be different columns. Correct one.")
    return dialect


def _checked_keys(section: Any, known: Collection[str], place: Place) -> dict[str, Any]:
    keys = place.mapping(section, "{time: Timestamp, period: 1min}")
    for key in keys:
        place.choice(key, known, "a key of this section")
        if keys[key] is None:
            raise (place / key).error('it has no value. Give one, in quotes if it is a sign such as ",", or remove it.')
    return keys
