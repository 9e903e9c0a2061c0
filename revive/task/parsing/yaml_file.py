"""Reads YAML into plain JSON-like values, within limits on size and nesting.

Unlike in YAML 1.1, keys are always text, `no` and `2024-01-31` stay text, `010` is ten and `1e-3` is a number.
"""

import json
import re
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from revive.errors import ReviveError, read_at_most

MAX_BYTES = 2_000_000
MAX_DEPTH = 50
MAX_VALUES = 200_000
# Long text counts as several values, or aliases could repeat it into gigabytes.
CHARACTERS_PER_VALUE = 100

_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_DIGITS = "[0-9]+(?:_[0-9]+)*"
_INTEGER = re.compile(rf"[-+]?{_DIGITS}")
_FLOAT = re.compile(rf"[-+]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)")
_STANDARD_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map")}
_TEXT, _MERGE, _PLAIN = "tag:yaml.org,2002:str", "tag:yaml.org,2002:merge", "!plain"
_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_yaml(path: str | Path) -> Any:
    return parse_yaml(read_at_most(path, MAX_BYTES, "YAML"), str(path))


def parse_yaml(text: str | bytes, where: str) -> Any:
    """The one document in `text`, or None if there is none. Messages start with `where`."""
    content = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    if len(content) > MAX_BYTES:
        raise ReviveError(f"{where}: larger than the limit of {MAX_BYTES:,} bytes for YAML. Is this the right file?")
    try:
        return _Loader(content, where).document()
    except yaml.MarkedYAMLError as error:
        raise ReviveError(_syntax_message(error, content, where)) from None
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise ReviveError(f"{where}, line {line}: not readable as text ({error.reason}). Save it as UTF-8.") from None


def _syntax_message(error: yaml.MarkedYAMLError, content: bytes, where: str) -> str:
    line = error.problem_mark.line if error.problem_mark else 0
    # Quoted with repr, so that tabs and no-break spaces show.
    lines = content.splitlines()
    for number, text in enumerate(lines[: line + 1], start=1):  # YAML stumbles only on a later line
        if re.match(rb"[ -]*\w+:\xc2\xa0", text):
            return f"{where}, line {number}: a no-break space follows the colon. Retype it as a plain space."
    typed = f" at {lines[line].decode(errors='replace')[:60]!r}" if line < len(lines) else ""
    context = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
    return (
        f"{where}, line {line + 1}: not valid YAML{typed} ({error.problem}{context}). Indent with spaces, never tabs, "
        "close each bracket, and put quotes around text that holds a colon or starts with a symbol."
    )


def _plain_value(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text) and len(text) <= CHARACTERS_PER_VALUE:
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    return float(text.replace(".", "")) if _NOT_FINITE.fullmatch(text) else text


class _CheckingComposer(yaml.composer.Composer):
    """Checks each node as it is read, so a file over a limit is refused before its aliases are expanded."""

    where: str
    depth = size = 0

    def compose_node(self: Any, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.error(event, f"*{event.anchor} needs a complete value marked &{event.anchor} above it.")
            node = super().compose_node(parent, index)
            self.count(node, self.depth, event)
            is_key = isinstance(parent, yaml.MappingNode) and index is None
            if is_key and node.tag == _PLAIN and not isinstance(_plain_value(node.value), str):
                raise self.error(event, f"a key must be a name, but *{event.anchor} stands for {node.value!r}.")
            return node
        self.count(event, self.depth, event)
        # The anchor is registered once its value is complete. So it can be redefined, and no value contains itself.
        anchor, event.anchor, event.tag = event.anchor, None, self.tag(event)
        self.depth += 1
        node = self.anchors[anchor] = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int] = {}
        for at, (key, value) in enumerate(node.value):
            if not isinstance(key, yaml.ScalarNode):
                raise self.error(key, "a key must be a name. Remove the brackets, or put quotes around it.")
            if key.value in lines:
                raise self.error(key, f"{key.value!r} is already given on line {lines[key.value]}. Keep only one.")
            lines[key.value] = key.start_mark.line + 1
            node.value[at] = yaml.ScalarNode(_MERGE if key.value == "<<" else _TEXT, key.value), value
        return node

    def tag(self, event: Any) -> str | None:
        """The tag that selects the constructor. Lists and mappings need none."""
        if event.tag is not None and event.tag not in _STANDARD_TAGS:
            raise self.error(event, f"the tag {event.tag!r} is not supported. Remove it, or quote the text.")
        if not isinstance(event, yaml.ScalarEvent):
            return None
        # Text pasted from a web page may be indented with no-break spaces, which YAML takes as part of a name.
        if not event.style and event.value != event.value.strip():
            raise self.error(event, f"{event.value[:60]!r} starts or ends with a special space. Retype the spaces.")
        return _TEXT if event.tag == _TEXT or (event.style and not event.tag) else _PLAIN

    def count(self, item: Any, depth: int, event: Any) -> None:
        """Counts an event towards the limits, or the node that an alias repeats with everything in it."""
        is_scalar = isinstance(item, yaml.ScalarEvent | yaml.ScalarNode)
        self.size += 1 + (len(item.value) // CHARACTERS_PER_VALUE if is_scalar else 0)
        if depth > MAX_DEPTH:
            raise self.error(event, f"nested deeper than the limit of {MAX_DEPTH} levels. Flatten it.")
        if self.size > MAX_VALUES:
            raise self.error(event, f"over the limit of {MAX_VALUES:,} values, with aliases written out. Shorten it.")
        if isinstance(item, yaml.CollectionNode):
            for child in chain(*item.value) if isinstance(item, yaml.MappingNode) else item.value:
                self.count(child, depth + 1, event)

    def error(self, item: Any, problem: str) -> ReviveError:
        return ReviveError(f"{self.where}, line {item.start_mark.line + 1}: {problem}")


class _Loader(_CheckingComposer, _SafeLoader):
    def __init__(self, content: bytes, where: str) -> None:
        _SafeLoader.__init__(self, content)
        self.where, self.anchors = where, {}

    def document(self) -> Any:
        document = None
        while self.check_node():
            node = self.get_node()
            if (value := self.construct_document(node)) is not None:
                if document is not None:
                    raise self.error(node, "a second document starts here. Remove the `---` above it.")
                document = value
        return json.loads(json.dumps(document))  # gives each alias a copy of its own


_Loader.add_constructor(_PLAIN, lambda _, node: _plain_value(node.value))
