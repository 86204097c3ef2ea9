"""Each weight format's product against the `gguf` package's decoding."""

import numba
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from llvmlite import binding, ir

from gguf_files import random_blocks
from skelter.engine.backends.cpu.matrix import Matrix
from skelter.engine.backends.cpu.primitives import I16, I32
from skelter.engine.backends.cpu.products import integer
from skelter.engine.backends.cpu.products.activations import RECORD
from skelter.engine.backends.cpu.products.compiled import FORMATS, functions
from skelter.engine.backends.cpu.products.formats import BLOCK_FORMATS
from skelter.engine.backends.cpu.products.isa import COLUMNS, CPU_SUPPORTED, HOST, RUN, Isa
from skelter.engine.backends.memory import Arena
from skelter.engine.stored import StoredTensor

pytestmark = pytest.mark.skipif(not CPU_SUPPORTED, reason="the fused kernels need AVX2")

AVX2 = Isa(8, vnni=False, bf16=False)

each_format = pytest.mark.parametrize("kind", FORMATS, ids=lambda kind: kind.name)


def random_matrix(kind, outputs=COLUMNS):
    """Its last run is short, if its format allows."""
    inputs = 2 * RUN if kind.name.endswith("K") else RUN + 96
    return StoredTensor(kind, random_blocks(kind, (outputs, inputs)))


def whole_numbers(rows, inputs):
    """Which int8 and bf16 both hold exactly."""
    x = np.random.default_rng(0).integers(-127, 128, (rows, inputs)).astype(np.float32)
    x[:, ::32] = 127
    return x


def product(stored, x, convert=None, multiply=None, record_bytes=RECORD):
    if not convert:
        *compiled, record_bytes = functions(stored.type)
        convert, multiply = (each.ctypes for each in compiled)
    panel, (rows, inputs) = Matrix.packed(stored, Arena()).panels[0, 0], x.shape
    out, records = np.zeros((rows, COLUMNS), np.float32), np.zeros((rows, record_bytes), np.uint8)
    for first in range(0, inputs, RUN):
        count = min(RUN, inputs - first)
        for record, row in zip(records, x, strict=True):
            convert(record.ctypes.data, row[first:].ctypes.data, count)
        multiply(out.ctypes.data, records.ctypes.data, rows, panel[len(panel) * first // inputs :].ctypes.data, count)
    return out


@each_format
def test_a_product_is_that_of_the_decoded_weights_and_the_same_to_the_bit_at_any_width(kind):
    stored = random_matrix(kind)
    x = whole_numbers(20, stored.shape[1])
    wide, expected = product(stored, x), x @ stored.decode().T
    np.testing.assert_allclose(wide, expected, atol=1e-5 * np.abs(expected).max())
    for rows in range(1, 15):
        np.testing.assert_array_equal(product(stored, x[-rows:]), wide[-rows:])


@pytest.mark.parametrize("form", BLOCK_FORMATS.values(), ids=lambda form: form.type.name)
def test_the_largest_weights_and_inputs_do_not_overflow(form):
    stored = random_matrix(form.type)
    blocks, words = stored.data.reshape(COLUMNS, -1, form.nbytes), 0 if form.floats_last else 2 * form.floats
    for word in {field.word for quad in form.weights for field in quad}:
        extremes = np.resize([0x00, 0xFF, 0x80, 0x7F], COLUMNS)
        blocks[..., words + 4 * word : words + 4 * word + 4] = extremes[:, None, None]
    x = np.float32([[127], [-127]]).repeat(stored.shape[1], axis=1)
    expected = x @ stored.decode().T
    np.testing.assert_allclose(product(stored, x), expected, atol=1e-5 * np.abs(expected).max())


def test_an_input_of_zeros_gives_zeros_and_one_that_is_not_a_number_is_not_lost():
    stored = random_matrix(Type.Q4_K)
    x = np.zeros((2, stored.shape[1]), np.float32)
    x[1, 300] = np.nan
    zeros, not_numbers = product(stored, x)
    assert not zeros.any()
    assert np.isnan(not_numbers).all()


@each_format
def test_rows_come_back_from_panels_as_they_were(kind):
    stored, rows = random_matrix(kind, outputs=100), np.array([99, 0, 63, 64, 0])
    np.testing.assert_array_equal(Matrix.packed(stored, Arena()).rows(rows), stored.decode()[rows])


class EmulatedVnni(Isa):
    """AVX-512 VNNI from AVX2's instructions, so that any CPU can run the tiles that are made for it."""

    def dot_shorts(self, b, x, y):
        halves = [ir.VectorType(I32, 8)(list(range(first, first + 8))) for first in (0, 8)]
        sums = [AVX2.dot_shorts(b, b.shuffle_vector(x, x, half), b.shuffle_vector(y, y, half)) for half in halves]
        return b.shuffle_vector(*sums, self.type(I32)(list(range(16))))

    def dot_bytes(self, b, partial, unsigned, signed):
        for shift in (0, 8):
            x, y = (b.shl(b.bitcast(each, self.type(I16)), self.constant(shift, I16)) for each in (unsigned, signed))
            widened = b.lshr(x, self.constant(8, I16)), b.ashr(y, self.constant(8, I16))
            partial = b.add(partial, self.dot_shorts(b, *(b.bitcast(each, self.type(I32)) for each in widened)))
        return partial

    def pin(self, b, vector):
        return vector


@pytest.mark.skipif(HOST.vnni, reason="the other tests have run these tiles")
def test_the_tiles_for_vnni_give_the_same_bits():
    form, isa = BLOCK_FORMATS[Type.Q4_0], EmulatedVnni(16, vnni=True, bf16=False)
    convert, multiply = numba.njit(integer.converter(form, isa)), numba.njit(integer.multiplier(form, isa))
    stored = random_matrix(form.type)
    x = np.random.default_rng(0).standard_normal((14, stored.shape[1]), np.float32)
    np.testing.assert_array_equal(product(stored, x, convert, multiply), product(stored, x))


@pytest.mark.parametrize(
    ("cpu", "isa", "instructions"),
    [
        ("znver4", Isa(16, vnni=True, bf16=True), ["vpdpbusd", "vdpbf16ps"]),
        ("alderlake", Isa(8, vnni=True, bf16=False), ["vpdpbusd"]),
        ("skylake-avx512", Isa(16, vnni=False, bf16=False), ["vpmaddubsw", "vpmaddwd"]),
    ],
)
def test_the_products_compile_to_the_instructions_of_other_cpus(cpu, isa, instructions):
    module, ints = ir.Module(), isa.type(I32)
    function = ir.Function(module, ir.FunctionType(ints, [ints] * 2), "products")
    b, (x, y) = ir.IRBuilder(function.append_basic_block()), function.args
    total = isa.scale_partial(b, isa.pin(b, isa.dot_bytes(b, x, x, y)), y)
    for _ in range(2 * isa.bf16):
        total = b.bitcast(isa.dot_bf16(b, b.bitcast(total, isa.type(ir.FloatType())), x, y), ints)
    b.ret(total)
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(cpu)
    assembly = machine.emit_assembly(binding.parse_assembly(str(module)))
    assert all(each in assembly for each in instructions)
