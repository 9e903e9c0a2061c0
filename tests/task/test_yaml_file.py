import codecs

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from revive.errors import ReviveError
from revive.task.parsing.yaml_file import MAX_BYTES, MAX_DEPTH, MAX_VALUES, parse_yaml, read_yaml


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("1e-3", 0.001), ("1E3", 1000.0), ("-.5", -0.5), ("2.", 2.0), ("-.inf", float("-inf"))],
        *[("010", 10), ("+3", 3), ("1_000", 1000), ("9" * 5000, float("inf"))],
        *[("true", True), ("False", False), ("~", None), ("", None), ("# nothing", None)],
        *[(word, word) for word in ("on", "off", "yes", "no", "2024-01-31", "1:30", "1.2.3", "=")],
        *[("'1'", "1"), ("!!str 1", "1"), ("|\n 1", "1")],
    ],
    ids=lambda case: str(case)[:20],
)
def test_scalars_mean_what_was_typed(text, value):
    parsed = parse_yaml(text, "f")
    assert (parsed, type(parsed)) == (value, type(value))


def test_keys_stay_as_typed():
    assert list(parse_yaml("{007: a, 1.10: b, null: c, true: d, no: e}", "f")) == ["007", "1.10", "null", "true", "no"]


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + "a: [é, 1]\n".encode(),
        "a: [é, 1]\n".encode("utf-16"),
        "a:\r\n- é\r\n- 1\r\n".encode(),
        "---\na: [é, 1]\n---\n".encode(),
    ],
)
def test_files_as_editors_save_them(tmp_path, content):
    (tmp_path / "f.yaml").write_bytes(content)
    assert read_yaml(tmp_path / "f.yaml") == {"a": ["é", 1]}


def test_merges_yield_to_own_keys_then_to_earlier_sources():
    text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 0, <<: [*a, *b]}"
    assert parse_yaml(text, "f")["c"] == {"x": 0, "y": 1, "z": 2}


def test_an_alias_means_the_latest_anchor_of_its_name():
    assert parse_yaml("[&a 1, *a, &a [*a], *a]", "f") == [1, 1, [1], [1]]


def test_an_alias_is_a_copy():
    document = parse_yaml("a: &a [[1]]\nb: *a", "f")
    document["a"][0].append(2)
    assert document["b"] == [[1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", "line 3: 'a' is already given on line 1"),
        ("a:\n\tb: 1", r"line 2: not valid YAML at '\\tb: 1'.*tabs"),
        ("```yaml\na: 1\n```", "line 1: not valid YAML at '```yaml'"),
        ("[" * 1_000_000, "line 1: .*nest"),
        ("a: 1\nb: [1, 2\nc: 3", "not valid YAML.*from line 2"),
        ("a: 1\n---\nb: 2", "line 3: a second document"),
        ("a: !!python/object/apply:math.sqrt [4]", "line 1: the tag"),
        *[(f"a:\n  b: 1\n{space * 2}c: 2", "line 3: .*special space") for space in "\u00a0\u2003\u3000"],
        ("a: *b", r"line 1: \*b needs"),
        ("&a [*a]", r"line 1: \*a needs"),
        ("{[1]: 2}", "line 1: a key must be a name"),
        ("a: &a 7\n*a : 1", "line 2: a key must be a name"),
        ("{<<: 1}", "line 1: .*expected a mapping or list of mappings for merging"),
        ("a: 1\nb: é\n".encode("cp1252"), "line 2: .*Save it as UTF-8"),
    ],
    ids=lambda case: str(case)[:20],
)
def test_faults_name_the_file_and_line(text, message):
    with pytest.raises(ReviveError, match=rf"^f\.yaml, .*{message}"):
        parse_yaml(text, "f.yaml")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ReviveError, match=r"absent\.yaml: cannot read"):
        read_yaml(tmp_path / "absent.yaml")


def doubling(first, levels):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(levels))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("#" * (MAX_BYTES + 1), "bytes"),
        ("- " * 500_000, "levels"),
        ("a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(MAX_DEPTH)), "levels"),
        (doubling("1", 40), "values"),
        (doubling("x" * 100_000, 10), "values"),
    ],
    ids=["size", "nesting", "nesting by alias", "aliases", "aliased text"],
)
def test_limits(text, limit):
    with pytest.raises(ReviveError, match=f"limit of .* {limit}"):
        parse_yaml(text, "f")


@pytest.mark.slow
def test_documents_at_the_limits_are_read():
    assert str(parse_yaml("[" * MAX_DEPTH + "1" + "]" * MAX_DEPTH, "f")).count("[") == MAX_DEPTH
    assert len(parse_yaml("[" + "1," * (MAX_VALUES - 1) + "]", "f")) == MAX_VALUES - 1


words = st.text("abc é:#-[", max_size=6)
documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
)


@settings(derandomize=True, deadline=None, database=None)
@given(documents, st.booleans())
def test_what_pyyaml_writes_is_read_back(document, flow):
    assert parse_yaml(yaml.safe_dump(document, default_flow_style=flow), "f") == document


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.text("a1 \n\t:-,[]{}&*!?|<'%", max_size=20))
def test_any_text_gives_a_value_or_a_message(text):
    try:
        result = parse_yaml(text, "f")
    except ReviveError as error:
        result = error
    assert not isinstance(result, ReviveError) or str(result).startswith("f, line ")
