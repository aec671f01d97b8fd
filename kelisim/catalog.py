"""The catalogue: named entries, kept as YAML beside the package that reads them."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any, ClassVar, Self

import yaml
from pydantic import (
    Field,
    ModelWrapValidatorHandler,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from kelisim.errors import ScenarioError, echo, unknown
from kelisim.schema import Section

Figures = dict[str, Any]

_FAST_SAFE_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Entry(Section):
    """A thing with a catalogue name.

    It is read from a name, from `{base: NAME, ...}`, which changes some of that entry's figures,
    or from a mapping of all its figures. It is written back in the shortest of those forms.
    """

    noun: ClassVar[str]
    """What one entry is called in messages."""
    table: ClassVar[str]
    """The catalogue's name for this kind; `<table>.yaml` lies beside the subclass's module."""
    default_base: ClassVar[str | None] = None
    """The entry that a mapping without `base` changes; with none, the mapping must be complete."""

    base: str | None = Field(None, description="The catalogue entry whose figures are changed.")
    description: str = Field("", description="What this is, in a line.")
    sources: tuple[str, ...] = Field((), description="Where the figures come from.")

    @property
    def name(self) -> str:
        return self.base or f"custom {self.noun}"

    @classmethod
    def names(cls) -> list[str]:
        return list(_shipped(cls.__module__, cls.table))

    @classmethod
    def named(cls, name: str) -> Self:
        return cls.read(name)

    @classmethod
    def _figures_of(cls, name: object) -> Figures:
        entries = _shipped(cls.__module__, cls.table)
        key = str(name).strip().lower()
        if key not in entries:
            raise ScenarioError(unknown(cls.noun, name, entries))
        figures = entries[key]
        inherited = cls._figures_of(figures["base"]) if "base" in figures else {}
        return merged(inherited, figures) | {"base": key}

    @model_validator(mode="wrap")
    @classmethod
    def _look_up(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if isinstance(given, cls):
            return given
        if isinstance(given, str):
            return validate(cls._figures_of(given))
        if not isinstance(given, Mapping):
            raise ScenarioError(f"{echo(given)} must be a {cls.noun}'s name or a mapping.")
        base = given.get("base") or cls.default_base
        if base is None:
            return validate(given)
        figures = cls._figures_of(base)
        return validate(merged(figures, given) | {"base": figures["base"]})

    @model_serializer(mode="wrap")
    def _shortest_form(self, serialise: SerializerFunctionWrapHandler) -> Any:
        figures = {key: value for key, value in serialise(self).items() if key != "base"}
        if self.base is None:
            return figures
        original = self.named(self.base)
        changes = {
            key: value
            for key, value in figures.items()
            if self.was_given(key)
            and not (original.was_given(key) and getattr(original, key) == getattr(self, key))
        }
        return {"base": self.base, **changes} if changes else self.base

    def figures(self) -> Figures:
        """Every figure, spelled out."""
        return {key: _plain(getattr(self, key)) for key in type(self).model_fields if key != "base"}


def merged(figures: Mapping[str, Any], changes: Mapping[str, Any]) -> Figures:
    """`figures` with `changes` laid over them, mappings key by key."""
    result = dict(figures)
    for key, change in changes.items():
        both_nested = isinstance(change, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], change) if both_nested else change
    return result


def _plain(value: Any) -> Any:
    return value.model_dump(mode="json") if isinstance(value, Section) else value


@cache
def _shipped(module: str, table: str) -> dict[str, Figures]:
    text = (files(module.rpartition(".")[0]) / f"{table}.yaml").read_text(encoding="utf-8")
    entries: dict[str, Figures] = yaml.load(text, Loader=_FAST_SAFE_LOADER)
    return entries
