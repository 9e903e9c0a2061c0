"""From a table's cells to numbers, by pyarrow's cast. Cells that are not numbers are kept as words."""

import contextlib
import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from revive.task import Dialect, Marker, folded

Chunks = list[pa.Array]
"""A column in pieces, which may differ in type: a piece of text that held only numbers is kept as numbers."""

BLANKS = frozenset(
    [
        *("", "-", "--", "---", "\u2013", "\u2014", "?", "na", "n/a", "<na>", "nan", "null", "none", "\\n"),
        *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
    ]
)

MAY_BE_THOUSANDS = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")

_FIRST = 100
_SPACES = "[ \u00a0\u202f\u2009]"
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def numbers_or_text(text: pa.Array, dialect: Dialect) -> pa.Array:
    """Numbers if every cell is one, since they take less memory. Otherwise the text itself."""
    if parse_numbers(start := text[:_FIRST], dialect).null_count > start.null_count + _FIRST // 2:
        return text  # a cast that fails still goes through every cell
    if dialect.thousands is None:
        with contextlib.suppress(pa.ArrowInvalid):
            return _with_decimal_point(pc.ascii_trim_whitespace(text), dialect).cast(pa.float64())
    numbers = parse_numbers(text, dialect)
    return numbers if numbers.null_count == text.null_count else text


def _with_decimal_point(text: pa.Array, dialect: Dialect) -> pa.Array:
    """Where the decimal mark is a comma, 1.234 is ambiguous, so its point is replaced to make the cast fail."""
    return text if dialect.decimal == "." else pc.replace_substring(pc.replace_substring(text, ".", "!"), ",", ".")


def parse_numbers(text: pa.Array, dialect: Dialect) -> pa.Array:
    """Float64, and null where the text is not a number in this dialect."""
    text = pc.replace_substring(pc.utf8_trim(pc.utf8_trim_whitespace(text), '"'), "\u2212", "-")
    if dialect.thousands:
        mark = {" ": _SPACES, "'": "['\u2019]"}.get(dialect.thousands, re.escape(dialect.thousands))
        grouped = pc.match_substring_regex(text, rf"^[-+]?[1-9]\d{{0,2}}({mark}\d{{3}})+([{dialect.decimal}]\d*)?$")
        text = pc.if_else(grouped, pc.replace_substring_regex(text, mark, ""), text)
    text = _with_decimal_point(text, dialect)
    return pc.if_else(pc.match_substring_regex(text, _NUMBER), text, None).cast(pa.float64())


def as_text(chunks: Chunks) -> pa.ChunkedArray:
    return pa.chunked_array([pc.utf8_trim_whitespace(chunk.cast(pa.string())) for chunk in chunks], pa.string())


def coded(chunks: Chunks, fill: bool = False) -> tuple[np.ndarray, list[str]]:
    """Each cell as an index in the list of distinct texts. With `fill`, a blank repeats the cell above it."""
    text = as_text(chunks)
    if fill:  # as in merged cells
        text = pc.fill_null_forward(pc.if_else(pc.equal(text, ""), None, text))
    encoded = text.fill_null("").dictionary_encode().combine_chunks()
    return encoded.indices.to_numpy(), encoded.dictionary.to_pylist()


def one_type(chunks: Chunks, dialect: Dialect) -> pa.Array:
    """The column as one array. If some of its pieces are text, the numbers of the others become text again."""
    if not any(pa.types.is_string(chunk.type) for chunk in chunks):
        return pa.chunked_array(chunks).combine_chunks()
    texts = (
        chunk if pa.types.is_string(chunk.type) else pc.replace_substring(chunk.cast(pa.string()), ".", dialect.decimal)
        for chunk in chunks
    )
    return pa.concat_arrays([text.cast(pa.large_string()) for text in texts])  # which may pass 2 GiB


def has_text(array: pa.Array) -> np.ndarray:
    return pc.not_equal(as_text([array]), "").fill_null(False).to_numpy()


class Cells:
    """One column, as numbers and as the words that stand where there is no number."""

    def __init__(self, chunks: Chunks, dialect: Dialect) -> None:
        pieces = [_numbers_and_words(chunk, dialect) for chunk in chunks]
        self.numbers = np.concatenate([numbers.to_numpy(zero_copy_only=False) for numbers, _ in pieces])
        self.dialect, self.is_float32 = dialect, any(pa.types.is_float32(chunk.type) for chunk in chunks)
        self.words: list[str] = []
        self.codes = np.zeros(0, np.int32)
        """Each row's index in `words`, or -1. Empty if there are no words."""
        if any(words.null_count < len(words) for _, words in pieces):
            coded = pa.chunked_array([words for _, words in pieces]).dictionary_encode().combine_chunks()
            self.words, self.codes = coded.dictionary.to_pylist(), coded.indices.fill_null(-1).to_numpy()

    def erase(self, rows: np.ndarray) -> None:
        self.numbers[rows] = np.nan
        if self.words:
            self.codes = np.where(rows, -1, self.codes)

    def resolve(self, markers: Collection[Marker] = (), labels: Sequence[str] = ()) -> tuple[np.ndarray, np.ndarray]:
        """The values, with NaN for blanks and `markers` and an index for each label, and a mask of unknown cells."""
        values, unknown = self.numbers.copy(), np.zeros(len(self.numbers), bool)
        marker_words = [each for each in markers if isinstance(each, str)]
        marker_numbers = [each for each in markers if not isinstance(each, str)] + self._as_numbers(marker_words)
        with np.errstate(over="ignore"):  # a float32 column holds the marker 888.8 as 888.79998
            marked = np.isin(values, np.array(marker_numbers, np.float32 if self.is_float32 else np.float64))
        values[marked] = np.nan
        if labels:  # a label such as '1' was read as a number
            for index, number in enumerate(self._as_numbers(labels)):
                marked |= (hit := self.numbers == number)
                values[hit] = index
            unknown = ~marked & ~np.isnan(self.numbers)
        if self.words:
            meanings = {} if labels else {"true": 1.0, "false": 0.0}
            meanings |= dict.fromkeys([*BLANKS, *map(folded, marker_words)], np.nan)
            meanings |= {folded(label): float(index) for index, label in enumerate(labels)}
            by_code = np.array([meanings.get(folded(word), np.inf) for word in self.words])  # inf: unknown
            is_word = self.codes >= 0
            values[is_word] = by_code[self.codes[is_word]]
            unknown |= is_word & np.isinf(values)
        return values, unknown

    def show(self, row: int) -> str:
        return self.words[self.codes[row]][:60] if self.words and self.codes[row] >= 0 else f"{self.numbers[row]:.9g}"

    def _as_numbers(self, words: Sequence[str]) -> list[float]:
        return parse_numbers(pa.array(words, pa.string()), self.dialect).fill_null(np.nan).to_pylist()


def _numbers_and_words(chunk: pa.Array, dialect: Dialect) -> tuple[pa.Array, pa.Array]:
    chunk = chunk.dictionary_decode() if pa.types.is_dictionary(chunk.type) else chunk
    kind, nothing = chunk.type, pa.nulls(len(chunk), pa.string())
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        numbers = chunk.cast(pa.float64(), safe=False)
        if not pc.any(infinite := pc.is_inf(numbers)).as_py():
            return numbers, nothing
        return pc.if_else(infinite, None, numbers), pc.if_else(infinite, numbers.cast(pa.string()), nothing)
    try:
        text = chunk.cast(pa.string())
    except pa.ArrowException:
        text = pa.repeat(f"a value of type {kind}", len(chunk))
    numbers = parse_numbers(text, dialect)
    return numbers, pc.if_else(pc.is_null(numbers), pc.utf8_trim_whitespace(text), nothing)


def number_advice(text: str, dialect: Dialect) -> str | None:
    """The `decimal` and `thousands` under which the text would be a number, as words for a message."""
    other = "," if dialect.decimal == "." else "."
    spellings = [(other, None), *((mark, group) for mark in (dialect.decimal, other) for group in ",. '")]
    fits = [
        f"decimal {mark!r} and thousands {group!r}" if group else f"decimal {mark!r}"
        for mark, group in spellings
        if mark != group and parse_numbers(pa.array([text]), Dialect(decimal=mark, thousands=group))[0].is_valid
    ]
    return " or ".join(fits[: 2 if MAY_BE_THOUSANDS.fullmatch(text) else 1]) or None
