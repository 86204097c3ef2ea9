"""Linear layers, as two phases: convert the input to what the weights' format takes, then multiply by each panel."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skelter.core.arrays import Floats, Ints
from skelter.engine.backends.cpu.norm import normalise
from skelter.engine.backends.cpu.primitives import address, call_at, floats_at, kernel
from skelter.engine.backends.cpu.products.isa import COLUMNS, RUN
from skelter.engine.backends.cpu.scalar import exp, f32
from skelter.engine.backends.cpu.team import Worker, phase

Records = NDArray[np.uint8]  # [matrices, bytes] each matrix's converted input, as [runs, rows] records


class Rows(NamedTuple):
    """Which rows are multiplied by which expert's matrix. Without experts, there is one group of all the rows."""

    sources: Ints  # [rows] of the input
    groups: Ints  # [groups, 3] an expert, its first row and its count of rows


class Scratch(NamedTuple):
    records: Records
    own: Floats  # [n, 64] this thread's


@kernel
def _first_alike(matrices: Any, index: int) -> int:
    """Matrices of one format share their converted input."""
    first = 0
    while matrices[first].convert != matrices[index].convert:
        first += 1
    return first


@kernel
def convert(
    worker: Worker, source: Floats, gain: Floats, epsilon: float, rows: Rows, matrices: Any, scratch: Scratch
) -> None:
    """One phase. `gain` is that of an RMS norm to apply first, or empty."""
    count = len(rows.sources)
    for row in phase(worker, count):
        values = source[rows.sources[row]]
        if len(gain):
            normalised = scratch.own.reshape(-1)
            normalise(normalised, values, gain, epsilon)
            values = normalised
        for index in range(len(matrices)):
            matrix = matrices[index]
            for first in range(0, matrix.inputs if _first_alike(matrices, index) == index else 0, RUN):
                record = address(scratch.records[index]) + (first // RUN * count + row) * matrix.record_bytes
                call_at(matrix.convert, record, address(values) + 4 * first, min(RUN, matrix.inputs - first))


@kernel
def _panel_product(
    sums: Floats, matrices: Any, index: int, panel: int, rows: Rows, group: int, records: Records
) -> None:
    matrix, expert, first_row, count = matrices[index], rows.groups[group, 0], rows.groups[group, 1], len(sums)
    sums.fill(0)
    for row in range(count if matrix.bias else 0):
        bias = floats_at(matrix.bias + 4 * COLUMNS * panel, COLUMNS)
        for i in range(COLUMNS):
            sums[row, i] = bias[i]
    weights = matrix.weights + (expert * matrix.panels + panel) * matrix.panel_bytes
    x = address(records[_first_alike(matrices, index)]) + first_row * matrix.record_bytes
    for first in range(0, matrix.inputs, RUN):
        call_at(matrix.multiply, address(sums), x, count, weights, min(RUN, matrix.inputs - first))
        weights, x = weights + matrix.run_bytes, x + len(rows.sources) * matrix.record_bytes


@kernel
def multiply(worker: Worker, out: Floats, rows: Rows, matrices: Any, scratch: Scratch) -> None:
    """One phase. The matrices' products go side by side in `out`, each rounded up to whole panels."""
    panels = out.shape[1] // COLUMNS
    for task in phase(worker, len(rows.groups) * panels):
        group, column = divmod(task, panels)
        index, panel = 0, column
        while panel >= matrices[index].panels:
            index, panel = index + 1, panel - matrices[index].panels
        first, sums = rows.groups[group, 1], scratch.own[: rows.groups[group, 2]]
        _panel_product(sums, matrices, index, panel, rows, group, scratch.records)
        for row in range(len(sums)):
            target = out[first + row, column * COLUMNS :]
            for i in range(COLUMNS):
                target[i] = sums[row, i]


@kernel
def multiply_gated(
    worker: Worker, out: Floats, rows: Rows, matrices: Any, activation: Floats, scratch: Scratch
) -> None:
    """One phase, for a gate and an up projection. The activation is x * sigmoid(a * x + b * x**3), for (a, b)."""
    panels, linear, cubic = matrices[0].panels, activation[0], activation[1]
    for task in phase(worker, len(rows.groups) * panels):
        group, panel = divmod(task, panels)
        first, count = rows.groups[group, 1], rows.groups[group, 2]
        for index in range(len(matrices)):
            sums = scratch.own[index * count : (index + 1) * count]
            _panel_product(sums, matrices, index, panel, rows, group, scratch.records)
        for row in range(count):
            target, gate, up = out[first + row, panel * COLUMNS :], scratch.own[row], scratch.own[count + row]
            for i in range(COLUMNS):
                target[i] = gate[i] / (f32(1) + exp(-gate[i] * (linear + cubic * gate[i] * gate[i]))) * up[i]
