"""Each weight format's two functions, compiled when a model first needs them. The decoder calls them by address."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from gguf import GGMLQuantizationType as Type

from skelter.engine.backends.cpu.compiling import c_function
from skelter.engine.backends.cpu.primitives import floats_at, kernel, shorts_at
from skelter.engine.backends.cpu.products import activations, integer
from skelter.engine.backends.cpu.products.floating import (
    BF16_PAIRS,
    BF16_ROWS,
    FLOAT_FORMATS,
    ROWS,
    FloatFormat,
    strided_multiplier,
)
from skelter.engine.backends.cpu.products.formats import BLOCK_FORMATS, BlockFormat
from skelter.engine.backends.cpu.products.isa import COLUMNS, HOST, RUN
from skelter.engine.backends.cpu.scalar import to_bf16

Format = BlockFormat | FloatFormat

FORMATS: dict[Type, Format] = {**BLOCK_FORMATS, **FLOAT_FORMATS}
LARGEST_RECORD = 4 * RUN


class Functions(NamedTuple):
    """Their arguments are addresses and counts, and they take one run of inputs at a time."""

    convert: Any  # (record, float32 source, inputs)
    multiply: Any  # (out[rows, 64], records, rows, weights, inputs) adds the product to `out`
    record_bytes: int


@cache
def functions(kind: Type) -> Functions:
    form = FORMATS[kind]
    if isinstance(form, BlockFormat):
        convert, multiply = integer.converter(form, HOST), integer.multiplier(form, HOST)
        record_bytes = activations.RECORD
    else:
        record_bytes = RUN * (2 if form.takes_bf16 else 4)
        convert, multiply = _float_converter(form), _float_multiplier(form, record_bytes)
    return Functions(
        c_function(convert, f"convert_{kind.name}"), c_function(multiply, f"multiply_{kind.name}"), record_bytes
    )


@cache
def attention_products() -> tuple[Any, Any]:
    """With a page of keys, and with a page of values."""
    return c_function(strided_multiplier(BF16_PAIRS), "keys"), c_function(strided_multiplier(BF16_ROWS), "values")


def _float_converter(form: FloatFormat) -> Callable[[int, int, int], None]:
    takes_bf16 = form.takes_bf16

    def convert(record: int, source: int, inputs: int) -> None:
        values, narrow = floats_at(source, inputs), shorts_at(record, inputs)
        wide = floats_at(record, inputs)
        for i in range(inputs):
            if takes_bf16:
                narrow[i] = to_bf16(values[i])
            else:
                wide[i] = values[i]

    return convert


def _float_multiplier(form: FloatFormat, record_bytes: int) -> Callable[[int, int, int, int, int], None]:
    strided, size, input_bytes = strided_multiplier(form), form.size, form.nbytes // form.size * COLUMNS
    strided.__qualname__ += form.type.name  # or functions that are loaded from the cache could share a symbol
    strided = kernel(strided)

    def multiply(out: int, x: int, rows: int, weights: int, inputs: int) -> None:
        # While memory is the limit, shorter runs keep the prefetches flowing. Beyond that, longer ones cost less.
        run = RUN // 2 if ROWS < rows <= 2 * ROWS else RUN
        for first in range(0, inputs, run):
            at, steps = weights + first * input_bytes, min(run, inputs - first) // size
            records = x + first * record_bytes // RUN
            strided(out, 4 * COLUMNS, records, record_bytes, rows, at, steps, at + run * input_bytes)

    return multiply
