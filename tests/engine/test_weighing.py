import pickle
import uuid

import numpy as np
import pyarrow as pa
import pytest

from dalgo.engine.weighing import bytes_of

ROWS = 64
WORDS = ["x" * (n % 7) for n in range(ROWS)]
COLUMNS = {
    "float": pa.array(np.arange(ROWS) / 2),
    "boolean": pa.array(np.arange(ROWS) % 3 == 0),
    "nothing": pa.nulls(ROWS),
    "text": pa.array(WORDS),
    "binary": pa.array(WORDS, pa.binary()),
    "coded": pa.array(WORDS).dictionary_encode(),
    "list": pa.array([WORDS[: n % 4] for n in range(ROWS)]),
    "pair": pa.array([[n, n] for n in range(ROWS)], pa.list_(pa.int16(), 2)),
    "struct": pa.array([{"word": word, "size": len(word)} for word in WORDS]),
    "map": pa.array([[(word, 1)] for word in WORDS], pa.map_(pa.string(), pa.int8())),
    "uuid": pa.array([uuid.UUID(int=n).bytes for n in range(ROWS)], pa.uuid()),
    "json": pa.array([f'"{word}"' for word in WORDS], pa.json_()),
}


def through_a_stream(block):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, block.schema) as stream:
        stream.write_batch(block)
    return pa.ipc.open_stream(sink.getvalue()).read_next_batch()


@pytest.mark.parametrize("names", [*([name] for name in COLUMNS), list(COLUMNS)], ids="-".join)
def test_it_is_arrows_size_where_there_is_no_bitmap(names):
    block = through_a_stream(pa.record_batch({name: COLUMNS[name] for name in names}))
    assert bytes_of(block) == bytes_of(pa.table(block)) == block.nbytes


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize(("start", "stop"), [(0, ROWS), (3, 22), (9, 9)])
def test_layout_does_not_count(name, start, stop):
    block = pa.record_batch({name: COLUMNS[name]})
    with_a_gap = block.take(pa.array([*range(ROWS), None]))
    part = with_a_gap[start:stop]
    layouts = [part, pa.concat_batches([part]), through_a_stream(part), pickle.loads(pickle.dumps(part))]  # noqa: S301
    assert {bytes_of(each) for each in layouts} == {bytes_of(block[start:stop])}
