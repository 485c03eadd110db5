"""The nodes that get a kernel of ours: convolutions and their gradients, products, attention."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node

from .. import _mlir
from ._attention import ATTENTION
from ._builder import Builder, Tensor, Value, as_it_lies
from ._elementwise import f32_bits
from ._nodes import (
    FLOATS,
    Order,
    Shape,
    UnsupportedError,
    arguments_of,
    channels_last,
    example,
    extent_of,
    is_static,
    lies_in,
    objection_to,
    row_major,
    shape_of,
)
from ._precision import Precision

aten = torch.ops.aten

_ONE = sympy.Integer(1)


class Layer(ABC):
    """Its constructor raises `UnsupportedError` for a node that it cannot express."""

    # The op of the convopt dialect.
    kind: str
    takes_integers = False

    def __init__(self, node: Node, operands: Sequence[Node | None], tf32: bool) -> None:
        self.node, self.operands = node, [operand for operand in operands if operand]
        for tensor in map(example, [*self.operands, node]):
            if objection := objection_to(tensor):
                raise UnsupportedError(objection)
        self.dtype = example(node).dtype
        if self.dtype not in FLOATS and not self.takes_integers:
            raise UnsupportedError(f"its tensors are {self.dtype}, but must be floats")
        self._precision = "tf32" if tf32 and self.dtype == torch.float32 else None

    @property
    def gives_image(self) -> bool:
        return False

    @property
    def images(self) -> list[Node]:
        """The operands that are best stored channels-last."""
        return []

    @property
    def prologue(self) -> list[Node]:
        """The operands that the kernel can compute as it loads, if they are elementwise work."""
        return []

    @abstractmethod
    def write(self, builder: Builder, values: Sequence[Value], order: Order) -> Value:
        """`values` are the operands'. The result has the given order where the op allows it."""

    def _op(
        self,
        builder: Builder,
        tensors: Sequence[Tensor],
        optional: Mapping[str, Tensor],
        attributes: _mlir.Attributes,
        shape: Shape,
    ) -> Tensor:
        attributes = {**attributes, "precision": self._precision}
        text = _mlir.named_op(self.kind, tensors, attributes, optional)
        return builder.op(text, shape, self.dtype)


def _bias(builder: Builder, values: Sequence[Value]) -> dict[str, Tensor]:
    return {"bias": builder.arrange(values[0])} if values else {}


def letters(first: str, order: Order) -> str:
    """A layout, as the named ops spell it."""
    logical = first + "dhw"[5 - len(order) :]
    return "".join(logical[axis] for axis in order)


def _image_order(order: Order) -> Order:
    """The nearer of the two that a convolution takes."""
    return channels_last(len(order)) if order[-1] == 1 else row_major(len(order))


class _Window(Layer):
    """What a convolution and its gradients share."""

    def __init__(
        self, node: Node, operands: Sequence[Node | None], given: dict[str, Any], tf32: bool
    ) -> None:
        super().__init__(node, operands, tf32)
        self._rank = example(node).dim()
        if not 3 <= self._rank <= 5:
            raise UnsupportedError(f"it has {self._rank - 2} spatial axes, but must have 1 to 3")
        self._strides, self._dilations, self._before = (
            self._per_axis(given[name]) for name in ("stride", "dilation", "padding")
        )
        self._groups = self._per_axis([given["groups"]])[0]
        self._after = list(self._before)
        if given["transposed"] and "grad_output" in given:
            # Both gradients slide over the forward result, whose output padding is in no window.
            paddings = self._per_axis(given["output_padding"])
            self._after = [pad - extra for pad, extra in zip(self._before, paddings, strict=True)]

    def _per_axis(self, given: Sequence[Any]) -> list[int]:
        extents = list(map(extent_of, given))
        if not is_static(extents):
            raise UnsupportedError("its strides, pads, dilations or groups vary at run time")
        return list(map(int, extents * (self._rank - 2)))[: self._rank - 2]

    def _image(self, builder: Builder, values: Sequence[Value], index: int) -> tuple[Tensor, Order]:
        value, last = builder.settle(values[index]), channels_last(self._rank)
        # A value that has been reshaped no longer tells its order.
        order = last if lies_in(self.operands[index], last) else _image_order(value.order)
        return builder.arrange(value, order), order

    def _attributes(self, image: Order, result: Order, filter: Order) -> dict[str, object]:
        return {
            "layout": letters("nc", image),
            "result_layout": letters("nc", result),
            "filter_layout": letters("io" if self.kind == "conv_transpose" else "oi", filter),
            "strides": self._strides,
            "pads": self._before + self._after,
            "dilations": self._dilations,
            "groups": self._groups,
        }


class Convolution(_Window):
    """A convolution, plain or transposed. The gradient of either by its input is the other."""

    def __init__(self, node: Node, given: dict[str, Any], tf32: bool) -> None:
        is_gradient = "grad_output" in given
        image = given["grad_output" if is_gradient else "input"]
        super().__init__(node, [image, given["weight"], given.get("bias")], given, tf32)
        self.kind = "conv" if given["transposed"] == is_gradient else "conv_transpose"
        self._shape = list(shape_of(node))
        if self.kind == "conv_transpose":
            self._pad_output()
        elif not is_gradient:
            self._fold_padding()

    @property
    def gives_image(self) -> bool:
        return True

    @property
    def images(self) -> list[Node]:
        return self.operands[:2]

    def _pad_output(self) -> None:
        """A `?` extent cannot carry output padding, so the pad at its end shrinks instead.

        Where a stride left a remainder that varies, the most that it may be is computed.
        """
        image, filter = map(shape_of, self.operands[:2])
        for axis, stride in enumerate(self._strides):
            if self._shape[2 + axis].is_Integer:
                continue
            span = self._dilations[axis] * (filter[2 + axis] - 1) + 1
            unpadded = (image[2 + axis] - 1) * stride + span - 2 * self._before[axis]
            padding = sympy.expand(self._shape[2 + axis] - unpadded)
            if not padding.is_Integer:
                padding = stride - 1
                self._shape[2 + axis] = unpadded + padding
            self._after[axis] -= int(padding)

    def _fold_padding(self) -> None:
        """Takes over a padding with zeros, which is how PyTorch pads unevenly."""
        padded = self.operands[0]
        if padded.target is not aten.constant_pad_nd.default:
            return
        source, pads, value = arguments_of(padded).values()
        is_plain = all(isinstance(pad, int) and pad >= 0 for pad in pads) and value == 0
        if is_plain and len(pads) <= 2 * len(self._before) and not objection_to(example(source)):
            self.operands[0] = source
            for back, (before, after) in enumerate(zip(pads[::2], pads[1::2], strict=True), 1):
                self._before[-back] += before
                self._after[-back] += after

    def write(self, builder: Builder, values: Sequence[Value], order: Order) -> Value:
        (image, layout), filter = self._image(builder, values, 0), builder.settle(values[1])
        order = _image_order(order)
        result = self._op(
            builder,
            [image, filter.tensor],
            _bias(builder, values[2:]),
            self._attributes(layout, order, filter.order),
            tuple(self._shape[axis] for axis in order),
        )
        value = Value(result, order)
        for axis, extent in enumerate(shape_of(self.node)):
            if extent != self._shape[axis]:
                value = builder.slice(value, axis, sympy.Integer(0), extent, _ONE)
        return value


class FilterGradient(_Window):
    kind = "conv_filter_grad"

    def __init__(self, node: Node, given: dict[str, Any], tf32: bool) -> None:
        images = [given["input"], given["grad_output"]]
        super().__init__(node, images[::-1] if given["transposed"] else images, given, tf32)

    @property
    def images(self) -> list[Node]:
        return self.operands

    def write(self, builder: Builder, values: Sequence[Value], order: Order) -> Value:
        (image, layout), (gradient, result) = (self._image(builder, values, i) for i in (0, 1))
        shape = tuple(shape_of(self.node)[axis] for axis in order)
        attributes = self._attributes(layout, result, order)
        return Value(self._op(builder, [image, gradient], {}, attributes, shape), order)


class Product(Layer):
    kind = "matmul"

    def __init__(self, node: Node, tf32: bool) -> None:
        *bias, a, b = (operand for operand in node.args if isinstance(operand, Node))
        super().__init__(node, [a, b, *bias], tf32)

    def write(self, builder: Builder, values: Sequence[Value], order: Order) -> Value:
        (a, b, *bias), shape = values, shape_of(self.node)
        # ATen has flattened the leading axes. Left apart, they need no copy whatever their
        # strides, and an epilogue can follow the reshape that parts them again.
        if len(shape) == 2:
            a = a.reshape((*a.first_axis_apart(), a.shape[1]))
        elif (batch := a.first_axis_apart()) == b.first_axis_apart():
            a, b = a.reshape((*batch, *a.shape[1:])), b.reshape((*batch, *b.shape[1:]))
        (left, swaps_a), (right, swaps_b) = self._matrix(builder, a), self._matrix(builder, b)
        attributes = {"transpose_a": swaps_a, "transpose_b": swaps_b}
        whole = (*a.shape[:-1], shape[-1])
        result = self._op(builder, [left, right], _bias(builder, bias), attributes, whole)
        return as_it_lies(result).reshape(shape)

    @staticmethod
    def _matrix(builder: Builder, value: Value) -> tuple[Tensor, bool]:
        value = builder.settle(value)
        *batch, rows, columns = sorted(value.order)
        if value.order[-1] == rows:
            return builder.arrange(value, (*batch, columns, rows)), True
        return builder.arrange(value), False


class Attention(Layer):
    kind = "attention"

    def __init__(self, node: Node, tf32: bool) -> None:
        given = arguments_of(node)
        names = "query", "key", "value", "attn_mask"
        super().__init__(node, [given[name] for name in names], tf32)
        self._is_causal, self._scale = given["is_causal"], given["scale"]
        # With three axes, the first is the batch, unless the keys have fewer of it.
        self._has_heads = example(node).dim() > 3 or given["enable_gqa"]

    def _with_four_axes(self, builder: Builder, value: Value, index: int) -> Value:
        """Batch, heads, length and width. A mask may keep extents of 1, but for the last."""
        whole = shape_of(self.node)
        shape = (_ONE,) * (len(whole) - len(value.shape)) + value.shape
        cut = max(len(whole) - (3 if self._has_heads else 2), 0)
        batch, rest = whole[:cut], list(shape[cut:])
        if index == 0:
            rest[:-1] = whole[cut:-1]
        elif index == 3:
            rest[-1] = shape_of(self.operands[1])[-2]
            batch = shape[:cut] if math.prod(shape[:cut]) == 1 else batch
        value = builder.broadcast(value.reshape(shape), (*batch, *rest))
        return value.reshape((sympy.Mul(*batch), *[_ONE] * (3 - len(rest)), *rest))

    def write(self, builder: Builder, values: Sequence[Value], order: Order) -> Value:
        q, k, v, *masks = (self._with_four_axes(builder, x, i) for i, x in enumerate(values))
        heads_inside = len(order) == 4 and order.index(2) < order.index(1)
        order = (0, 2, 1, 3) if heads_inside else row_major(4)
        attributes = {
            "layout": "blhd" if heads_inside else "bhld",
            "scale": None if self._scale is None else _mlir.Verbatim(f32_bits(self._scale)),
            "causal": "top_left" if self._is_causal else None,
        }
        shape = (*q.shape[:3], v.shape[3])
        result = self._op(
            builder,
            [builder.arrange(x, order) for x in (q, k, v)],
            {"mask": builder.arrange(masks[0])} if masks else {},
            attributes,
            tuple(shape[axis] for axis in order),
        )
        return Value(result, order).reshape(shape_of(self.node))


def layer_of(node: Node, precision: Precision) -> Layer | None:
    if node.target is aten.convolution.default:
        return Convolution(node, arguments_of(node), precision.convolves_in_tf32(example(node)))
    if node.target in {aten.mm.default, aten.addmm.default, aten.bmm.default}:
        return Product(node, precision.multiplies_in_tf32(example(node)))
    if node.target is ATTENTION:
        return Attention(node, precision.multiplies_in_tf32(example(node)))
    if node.target is operator.getitem and example(node) is not None:
        source, index = node.args
        if isinstance(source, Node) and source.target is aten.convolution_backward.default:
            tf32 = precision.convolves_in_tf32(example(node))
            return (FilterGradient if index else Convolution)(node, arguments_of(source), tf32)
    return None
