"""YAML as a tree with line numbers. Every scalar is a string: `no` is "no", and 1.10 "1.10"."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches

import yaml

MAX_BYTES = 256 * 1024
MAX_DEPTH = 12
QUOTING_ADVICE = "put the text in single quotes"
# Only libyaml takes a question mark inside brackets, as in `examples: [Are you open?, When?]`.
_LOADER = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader


class RulesSyntaxError(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


@dataclass(frozen=True)
class Node:
    line: int  # for a value in a mapping, the line of its key
    value: str | list[Node] | dict[str, Node]
    size: int = 1  # in characters, with every alias expanded

    def get_text(self) -> str:
        if not isinstance(self.value, str):
            raise RulesSyntaxError(
                self.line, f"expected text; if it has {{, [ or ': ', {QUOTING_ADVICE}"
            )
        if not self.value.strip():
            raise RulesSyntaxError(
                self.line, f"the value is empty; if it starts with #, {QUOTING_ADVICE}"
            )
        return self.value.strip()

    def get_items(self) -> list[Node]:
        """Return the list's items. Any other value counts as a list of one."""
        if self.value == []:
            raise RulesSyntaxError(self.line, "the list is empty")
        return self.value if isinstance(self.value, list) else [self]

    def get_entries(self) -> dict[str, Node]:
        if self.value == "":
            return {}
        if not isinstance(self.value, dict):
            raise RulesSyntaxError(
                self.line, "expected lines of the form 'name: value', with no dash"
            )
        return self.value

    def get_fields(self, *allowed_keys: str, required: str | None = None) -> dict[str, Node]:
        """Return the entries, which must include `required` and have only `allowed_keys`."""
        entries = self.get_entries()
        for key, node in entries.items():
            if key not in allowed_keys:
                similar_keys = get_close_matches(key[:100], allowed_keys, 1)
                advice = (
                    f"write {similar_keys[0]!r}"
                    if similar_keys
                    else f"the keys here are {', '.join(allowed_keys)}"
                )
                raise RulesSyntaxError(node.line, f"unknown key {key[:100]!r}; {advice}")
        if required and required not in entries:
            raise RulesSyntaxError(self.line, f"{required!r} is missing")
        return entries


def parse_yaml(content: bytes) -> Node:
    source = _decode_content(content)
    # Built from events, since a loader would recurse and expand aliases without a limit.
    events: Iterator[yaml.Event] = yaml.parse(source, _LOADER)
    root = None
    try:
        for event in events:
            if isinstance(event, yaml.DocumentStartEvent):
                if root is not None:
                    raise RulesSyntaxError(
                        _get_line_number(event), "a second document starts here; remove ---"
                    )
                root = _build_node(next(events), events, {}, 0)
    except yaml.MarkedYAMLError as error:
        raise _convert_yaml_error(error) from error
    except yaml.reader.ReaderError as error:
        line = source.count("\n", 0, source.find(chr(error.character))) + 1
        raise RulesSyntaxError(line, "there is a control character") from error
    return root or Node(1, "")


def _decode_content(content: bytes) -> str:
    if len(content) > MAX_BYTES:
        line = content.count(b"\n") + 1
        raise RulesSyntaxError(line, f"the file passes its limit of {MAX_BYTES // 1024} KiB here")
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise RulesSyntaxError(line, "save the file as UTF-8") from error


def _convert_yaml_error(error: yaml.MarkedYAMLError) -> RulesSyntaxError:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    cause = f"bad YAML: {error.problem}"
    if error.context_mark and error.context_mark.line + 1 != line:
        context_line = error.context_mark.line + 1
        # An open quote or bracket, or a key with no colon, is detected only on a later line.
        if "block" not in str(error.context):
            return RulesSyntaxError(context_line, f"{cause}, {error.context}")
    return RulesSyntaxError(line, f"{cause}; check the indentation, or {QUOTING_ADVICE}")


def _build_node(
    event: yaml.Event, events: Iterator[yaml.Event], anchors: dict[str, Node], depth: int
) -> Node:
    line = _get_line_number(event)
    if depth > MAX_DEPTH:
        raise RulesSyntaxError(line, "this is nested too deeply")
    if isinstance(event, yaml.AliasEvent):
        if event.anchor not in anchors:
            raise RulesSyntaxError(
                line, f"nothing above is named &{event.anchor}; {QUOTING_ADVICE}"
            )
        return anchors[event.anchor]
    assert isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent)
    if event.tag not in (None, "tag:yaml.org,2002:str"):
        raise RulesSyntaxError(line, f"YAML reads a leading ! as a tag; {QUOTING_ADVICE}")

    if isinstance(event, yaml.ScalarEvent):
        node = Node(line, event.value, len(event.value) + 1)
    else:
        children = []
        size = 1
        while not isinstance(child_event := next(events), yaml.CollectionEndEvent):
            children.append(_build_node(child_event, events, anchors, depth + 1))
            size += children[-1].size
            if size > 2 * MAX_BYTES:
                raise RulesSyntaxError(
                    _get_line_number(child_event), "aliases make the file too large"
                )
        is_list = isinstance(event, yaml.SequenceStartEvent)
        node = Node(line, children if is_list else _build_mapping(children), size)
    if event.anchor:
        anchors[event.anchor] = node
    return node


def _build_mapping(children: list[Node]) -> dict[str, Node]:
    """Return the mapping of the alternating keys and values in `children`, with `<<` merged."""
    entries: dict[str, Node] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        name = key.get_text()
        if name in entries:
            first_line = entries[name].line
            raise RulesSyntaxError(
                key.line, f"duplicate key {name[:100]!r}, first on line {first_line}"
            )
        entries[name] = Node(key.line, value.value, value.size)
    merged_entries: dict[str, Node] = {}
    merge_sources = entries.pop("<<").get_items() if "<<" in entries else []
    for source in merge_sources:
        merged_entries = source.get_entries() | merged_entries
    return merged_entries | entries


def _get_line_number(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1
