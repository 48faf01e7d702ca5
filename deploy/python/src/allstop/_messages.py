"""Makes the generated messages print enums by name, and take Python's durations and times.

Only Allstop's own classes are changed, and only through Python's special methods. Fields cannot be
replaced with properties, since protobuf's upb runtime does not look at those.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any

from allstop._times import to_duration, to_timestamp


class Named(int):
    """An enum's number, which prints as its name unless the format asks for a number."""

    _name: str

    def __repr__(self) -> str:
        return self._name

    def __format__(self, spec: str) -> str:
        numeric = spec.endswith(tuple("bcdeEfFgGnoxX%"))
        return format(int(self) if numeric else self._name, spec)


def refine(classes: Iterable[Any]) -> None:
    """Changes message classes, and those nested in them."""
    for cls in classes:
        refine(getattr(cls, nested.name) for nested in cls.DESCRIPTOR.nested_types)
        _name_enums(cls)
        if _has_times(cls.DESCRIPTOR):
            _accept_times(cls)


def _values_of(enum: Any) -> dict[int, Named]:
    values = {}
    for value in enum.values:
        values[value.number] = Named(value.number)
        values[value.number]._name = value.name
    return values


def _name_enums(cls: Any) -> None:
    for enum in cls.DESCRIPTOR.enum_types:
        for value in _values_of(enum).values():
            setattr(cls, str(value), value)
    enums = {f.name: _values_of(f.enum_type) for f in cls.DESCRIPTOR.fields if f.enum_type}
    plain = cls.__getattribute__

    def get(self: object, name: str) -> Any:
        value = plain(self, name)
        # A number that a later release has added stays a number.
        return enums[name].get(value, value) if name in enums and type(value) is int else value

    if enums:
        cls.__getattribute__ = get


def _has_times(descriptor: Any) -> bool:
    return descriptor.full_name in ("google.protobuf.Duration", "google.protobuf.Timestamp") or any(
        _has_times(field.message_type) for field in descriptor.fields if field.message_type
    )


def _accept_times(cls: Any) -> None:
    plain = cls.__init__

    def init(self: object, **fields: Any) -> None:
        plain(self, **_convert(cls.DESCRIPTOR, fields))

    cls.__init__ = init


def _convert(descriptor: Any, value: Any) -> Any:
    """Replaces the times in what was given for a message, also within dicts that stand for one."""
    if descriptor.full_name == "google.protobuf.Duration":
        return to_duration(value) if isinstance(value, int | float | timedelta) else value
    if descriptor.full_name == "google.protobuf.Timestamp":
        return to_timestamp(value) if isinstance(value, datetime) else value
    if isinstance(value, list | tuple):
        return [_convert(descriptor, item) for item in value]
    if not isinstance(value, Mapping):
        return value
    inner = {f.name: f.message_type for f in descriptor.fields if f.message_type}
    return {k: _convert(inner[k], v) if k in inner else v for k, v in value.items()}
