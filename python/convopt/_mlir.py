"""Writes MLIR's text: types, attributes, the dialect's named ops, and a function around them.

The functional API, the torch.compile backend and the benchmarks all write through this. It
imports only the standard library, since the first of them must work without PyTorch.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

Attributes = Mapping[str, object]

# Arguments that are longer than this together get a line each.
_SIGNATURE_WIDTH = 80


class Typed(Protocol):
    """An SSA value."""

    @property
    def name(self) -> str: ...

    @property
    def type(self) -> str: ...


class Value(NamedTuple):
    name: str
    type: str


@dataclass(frozen=True)
class Verbatim:
    """An attribute that is MLIR's text already."""

    text: str


def tensor_type(extents: Iterable[int | None], element: str) -> str:
    """None is an extent that is known only at run time."""
    return f"tensor<{''.join('?x' if n is None else f'{n}x' for n in extents)}{element}>"


def names(values: Iterable[Typed]) -> str:
    return ", ".join(value.name for value in values)


def types(values: Iterable[Typed]) -> str:
    return ", ".join(value.type for value in values)


def _attribute(value: object) -> str:
    match value:
        case Verbatim(text):
            return text
        case str():
            return f'"{value}"'
        case float():
            return f"{value:.9e} : f32"
        case list() | tuple():
            return f"[{', '.join(map(_attribute, value))}]"
        case dict():
            return _dictionary(value).lstrip() or "{}"
    return str(value)


def _dictionary(attributes: Attributes | None, keyword: str = "") -> str:
    """With a space before it, or nothing at all if it is empty.

    True is a unit attribute. None and False leave the attribute out.
    """
    entries = ", ".join(
        name if value is True else f"{name} = {_attribute(value)}"
        for name, value in (attributes or {}).items()
        if value is not None and value is not False
    )
    return entries and f" {keyword}{{{entries}}}"


def named_op(
    kind: str,
    operands: Sequence[Typed],
    attributes: Attributes,
    optional: Mapping[str, Typed] | None = None,
) -> str:
    """`convopt.<kind>`, up to its result's type. `optional` has operands such as the bias."""
    clauses = "".join(f" {word}({v.name} : {v.type})" for word, v in (optional or {}).items())
    head = f"convopt.{kind} {names(operands)}{clauses}{_dictionary(attributes)}"
    return f"{head}\n      : ({types(operands)}) ->"


class Function:
    """A `func.func`, built up in order. An op that is asked for twice is written once."""

    def __init__(self, name: str = "main") -> None:
        self._name = name
        self._arguments: list[str] = []
        # Each op's text, and its result's name.
        self._ops: dict[str, str] = {}

    def argument(self, type: str, attributes: Attributes | None = None, name: str = "") -> Value:
        value = Value(f"%{name or f'arg{len(self._arguments)}'}", type)
        self._arguments.append(f"{value.name}: {type}{_dictionary(attributes)}")
        return value

    def write(self, text: str) -> str:
        """Adds an op that has one result, and gives the result's name."""
        return self._ops.setdefault(text, f"%{len(self._ops)}")

    def op(self, text: str, type: str) -> Value:
        """The same for an op that ends in its result's type. `text` runs up to that."""
        return self.op_with_results(text, [type])[0]

    def op_with_results(self, text: str, types: Sequence[str]) -> list[Value]:
        """The same for an op that ends in the types of one or more."""
        names = (
            [f"%{len(self._ops)}"]
            if len(types) == 1
            else [f"%r{len(self._ops)}_{n}" for n in range(len(types))]
        )
        written = self._ops.setdefault(f"{text} {', '.join(types)}", ", ".join(names))
        return list(map(Value, written.split(", "), types))

    def finish(self, results: Sequence[Typed], attributes: Attributes | None = None) -> str:
        """The text of the function that returns `results`."""
        arguments = ", ".join(self._arguments)
        if len(arguments) > _SIGNATURE_WIDTH:
            arguments = ",".join(f"\n    {argument}" for argument in self._arguments)
        returned = types(results) if len(results) == 1 else f"({types(results)})"
        own = _dictionary(attributes, "attributes ")
        lines = [
            f"func.func @{self._name}({arguments}) -> {returned}{own} {{",
            *(f"{name} = {text}" for text, name in self._ops.items()),
            f"return {names(results)} : {types(results)}",
        ]
        return "\n  ".join(lines) + "\n}\n"
