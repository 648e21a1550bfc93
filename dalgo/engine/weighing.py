"""The size by which data is cut into blocks and tasks.

Arrow's own `nbytes` will not do. It counts a bitmap of nulls even if there is none to mark, and such a
bitmap is dropped on the way to another worker or to disk. Cuts, and so the order of sums, would
then depend on where tasks ran.
"""

from typing import Any

import numpy as np
import pyarrow as pa


def bytes_of(data: Any) -> int:
    """Of Arrow data, its values and offsets, however they are laid out. Of anything else, its `nbytes`."""
    match data:
        case pa.RecordBatch() | pa.Table():
            # For a wide table, types are far quicker to look at than columns.
            widths = list(map(fixed_bytes, data.schema.types))
            varying = (bytes_of(data.column(index)) for index, width in enumerate(widths) if width is None)
            return int(sum(filter(None, widths)) * len(data)) + sum(varying)
        case pa.ChunkedArray():
            return sum(map(_array_bytes, data.chunks))
        case pa.Array():
            return _array_bytes(data)
    return data.nbytes


def row_bytes(data: Any) -> float:
    return bytes_of(data) / max(len(data), 1)


def fixed_bytes(arrow: pa.DataType) -> float | None:
    """The size of one value, or None where that varies."""
    try:
        return None if isinstance(arrow, pa.DictionaryType) else arrow.bit_width / 8
    except ValueError:
        return None


def _array_bytes(array: pa.Array) -> int:
    rows = len(array)
    if not rows:
        return 0
    if (width := fixed_bytes(array.type)) is not None:
        return int(width * rows)
    match array:
        case pa.StringArray() | pa.BinaryArray():
            ends = np.frombuffer(array.buffers()[1], np.int32, array.offset + rows + 1)
            return 4 * rows + int(ends[-1] - ends[array.offset])
        case pa.DictionaryArray():
            return _array_bytes(array.indices) + _array_bytes(array.dictionary)
        case pa.ListArray():  # maps too
            return 4 * rows + _array_bytes(array.values[array.offsets[0].as_py() : array.offsets[-1].as_py()])
        case pa.FixedSizeListArray():
            size = array.type.list_size
            return _array_bytes(array.values.slice(array.offset * size, rows * size))
        case pa.StructArray():
            return sum(_array_bytes(array.field(index)) for index in range(array.type.num_fields))
        case pa.ExtensionArray():
            return _array_bytes(array.storage)
    return array.nbytes
