"""Conversion of a fitted model to JSON and plain arrays, so that loading one runs no code."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

_CLASSES_BY_NAME: dict[str, type] = {}
_NAMES_BY_CLASS: dict[type, str] = {}


def register_serializable[T: type](serialized_name: str) -> Callable[[T], T]:
    """Return a decorator that allows a dataclass in model files, under ``serialized_name``.

    That name and the names of the fields are part of the file format: changing one needs a
    migration in `tdamci_bids.group.model_migration`.
    """

    def register_class(dataclass_type: T) -> T:
        _CLASSES_BY_NAME[serialized_name] = dataclass_type
        _NAMES_BY_CLASS[dataclass_type] = serialized_name
        return dataclass_type

    return register_class


def serialize_model(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Return the JSON description of ``value``, and add the arrays in it to ``arrays``."""
    if isinstance(value, np.ndarray):
        array_name = f"array{len(arrays)}"
        arrays[array_name] = value
        return {"array": array_name}
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"record": _NAMES_BY_CLASS[type(value)], **serialize_model(fields, arrays)}
    if isinstance(value, dict):
        return {"fields": {name: serialize_model(item, arrays) for name, item in value.items()}}
    if isinstance(value, tuple):
        return [serialize_model(item, arrays) for item in value]
    return value


def deserialize_model(description: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Rebuild the value for which `serialize_model` gave ``description`` and ``arrays``."""
    if isinstance(description, list):
        return tuple(deserialize_model(item, arrays) for item in description)
    if not isinstance(description, dict):
        return description
    if "array" in description:
        return arrays[description["array"]]
    fields = {name: deserialize_model(item, arrays) for name, item in description["fields"].items()}
    if "record" in description:
        return _CLASSES_BY_NAME[description["record"]](**fields)
    return fields
