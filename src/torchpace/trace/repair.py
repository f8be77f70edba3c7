"""Decode a piece of a trace, mending the invalid JSON that PyTorch has been known to write."""

import contextlib
import json
import re
from typing import Any, NamedTuple

import msgspec

from torchpace.trace.events import Arguments, Event

UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
decode_events = msgspec.json.Decoder(list[Event], strict=False).decode
decode_event = msgspec.json.Decoder(Event, strict=False).decode

CONTROLS_TO_SPACES = bytes.maketrans(bytes(range(32)), b" " * 32)
BACKSLASH = rb'(\\["\\/bfnrt]|\\u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|(?:\\u[dD][0-9a-fA-F]{3}){2})|\\'
NO_VALUE = rb'":(?<=[\w%)]":) *(?:"?N/A"?|-?(?:inf|nan|Infinity|NaN)|null)? *(?=[,}])'
EVENT_START = rb'(?:\A\[|[^: ]) *(?=\{ *"(?:ph|name|cat|args|pid|tid|ts|dur|id|bp)" *:)'
WHOLE_NAME = r'"name" *: *"(.*?)" *(?:, *"(?:pid|tid|cat|ph|ts|dur|args)" *:|\} *\Z)'


class Decoded(NamedTuple):
    events: list[Event]
    was_mended: bool = False
    lost_count: int = 0


def decode(array: bytes) -> Decoded:
    with contextlib.suppress(*UNDECODABLE):
        return Decoded(decode_events(array))
    array = mend(array)
    with contextlib.suppress(*UNDECODABLE):
        return Decoded(decode_events(array), was_mended=True)

    starts = [found.end() for found in re.finditer(EVENT_START, array)]
    events = []
    for start, stop in zip(starts, [*starts[1:], len(array)]):
        text = array[start : array.rfind(b"}", start, stop) + 1 or stop]
        try:
            events.append(decode_event(text))
        except UNDECODABLE:
            events.append(_salvage(text.decode(errors="replace")))
    readable = [event for event in events if event.ph]
    return Decoded(readable, True, max(len(events) - len(readable), not events))


def mend(text: bytes) -> bytes:
    """Mend what can be mended everywhere at once: encoding, backslashes and missing values."""
    text = text.decode(errors="replace").encode().translate(CONTROLS_TO_SPACES)
    text = re.sub(BACKSLASH, lambda found: found[1] or b"\\\\", text)
    return re.sub(NO_VALUE, b'?":0', text)  # under another key, the field counts as absent


def value_of(key: str, text: str) -> Any:
    """The JSON value after the first such key, whatever surrounds it; None if there is none."""
    if found := re.search(rf'"{re.escape(key)}"\s*:\s*', text):
        with contextlib.suppress(ValueError, RecursionError):
            return json.JSONDecoder(strict=False).raw_decode(text, found.end())[0]
    return None


def _salvage(text: str) -> Event:
    """Take an event field by field, past stray quotes, log lines and values of the wrong type."""
    fields = _readable_fields(Event, text)
    fields["args"] = Arguments(**_readable_fields(Arguments, text.partition('"args"')[2]))
    if name := re.search(WHOLE_NAME, text):
        fields["name"] = name[1].replace('\\"', '"').replace("\\\\", "\\")
    return Event(**fields)


def _readable_fields(struct: type[msgspec.Struct], text: str) -> dict[str, Any]:
    fields = {}
    for name, key in zip(struct.__struct_fields__, struct.__struct_encode_fields__):
        if f'"{key}"' in text and (value := value_of(key, text)) is not None:
            with contextlib.suppress(*UNDECODABLE):
                alone = msgspec.json.decode(json.dumps({key: value}), type=struct, strict=False)
                fields[name] = getattr(alone, name)
    return fields
