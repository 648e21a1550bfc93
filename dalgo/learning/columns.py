"""Which columns a model uses, and their values as arrays, before anything is learned from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalgo.engine.weighing import bytes_of
from dalgo.errors import DataError, UsageError
from dalgo.learning.options import AllBut, FitOptions
from dalgo.learning.sparse import as_matrix, sparse_features
from dalgo.numerics.arrays import Array, Floats, Integers
from dalgo.numerics.moments import lines_beyond
from dalgo.tables.blocks import Block, without_nan
from dalgo.tables.node import require_columns
from dalgo.tables.table import flatten
from dalgo.tables.types import is_number, type_name

#: Squares and their sums must stay within float64.
LARGEST_VALUE = 1e140

_FEW_VALUES = 100
_STACKABLE = {
    getattr(pa.lib, f"Type_{name}")
    for name in ("INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64", "FLOAT", "DOUBLE")
}


class Coded(NamedTuple):
    """A column of labels: positions in the block's own dictionary, and one past its end for null."""

    codes: Integers
    dictionary: pa.Array

    @staticmethod
    def of(column: pa.Array) -> Coded:
        if pa.types.is_signed_integer(column.type) and len(column) > _FEW_VALUES and not column.null_count:
            values = np.asarray(column)
            low, high = int(values.min()), int(values.max())
            if high - low < _FEW_VALUES:  # an offset then serves, which is far quicker than a hash
                codes = np.subtract(values, low, dtype=values.dtype).astype(np.uint8)
                return Coded(codes, pa.array(range(low, high + 1), column.type))
        if not pa.types.is_dictionary(column.type):
            column = column.dictionary_encode()
        elif len(column.dictionary) > len(column):  # it came from a larger chunk
            column = column.dictionary_decode().dictionary_encode()
        size = len(column.dictionary)
        codes = np.asarray(column.indices.fill_null(size) if column.null_count else column.indices)
        return Coded(codes.astype(np.min_scalar_type(size)), column.dictionary)

    @property
    def is_null(self) -> Array:
        return self.codes == len(self.dictionary)

    def positions_in(self, known: pa.Array, if_null: int = -1) -> Integers:
        """For each entry of the dictionary and then for null, its position among `known`, or -1."""
        if len(known) > 4 * len(self.dictionary):  # hashing them all for each block would take far longer
            wanted = pc.indices_nonzero(pc.is_in(known, self.dictionary))
            found = wanted.cast(pa.int32()).take(pc.index_in(self.dictionary, known.take(wanted)))
        else:
            found = pc.index_in(self.dictionary, known)
        return np.append(found.fill_null(-1) if found.null_count else found, if_null).astype(np.int32)


@dataclass(frozen=True)
class RawBlock:
    values: Floats  # (numeric features, rows), NaN for null
    texts: tuple[Coded, ...]
    labels: Coded | None
    weights: Floats | None
    nulls: Integers  # counted for each numeric feature, each text feature, and the target
    #: The rows that lack a feature, if there are any.
    incomplete: Array | None
    #: See `Rows.memo`.
    memo: dict[Any, Any] = field(default_factory=dict)
    #: A memo for folds, which outlasts a change of view.
    dealt: dict[str, tuple[Integers, Integers]] = field(default_factory=dict)
    targets: Floats | None = None  # a regression's, NaN for null
    sparse: Any = None  # in place of `values` and `texts`, a CSR matrix
    first: int = 0  # the position of its first row in the table
    #: Numbers in (0, 1) that decide each row's side or fold, where its position does not.
    draws: dict[str, Floats] = field(default_factory=dict)
    folds: Integers | None = None
    held: Floats | None = None  # the weights of the rows that were held out of these
    dropped_rows: int = 0

    @staticmethod
    def placed(numbered: tuple[int, RawBlock]) -> RawBlock:
        return replace(numbered[1], first=numbered[0])

    @property
    def weighed(self) -> Floats:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def lacks_target(self) -> Array:
        return self.labels.is_null if self.labels else np.isnan(np.asarray(self.targets))

    def __len__(self) -> int:
        return self.values.shape[1]

    @property
    def nbytes(self) -> int:
        coded = [*self.texts, *([self.labels] if self.labels else [])]
        arrays = [self.values, self.weights, self.incomplete, self.targets, *self.draws.values()]
        arrays += [] if self.sparse is None else [self.sparse.data, self.sparse.indices, self.sparse.indptr]
        plain = [array for array in arrays if array is not None]
        return sum(array.nbytes for array in plain) + sum(
            c.codes.nbytes + bytes_of(c.dictionary) for c in coded
        )


@dataclass(frozen=True)
class Columns:
    features: tuple[str, ...]
    text: tuple[str, ...]  # those of the features that are categories
    target: str | None = None
    target_type: pa.DataType | None = None
    weight: str | None = None
    numeric_target: bool = False
    #: If not 0, the features are the two columns of a sparse matrix this wide.
    sparse_width: int = 0

    @staticmethod
    def choose(schema: pa.Schema, options: FitOptions, numeric_target: bool = False) -> Columns:
        if sparse := sparse_features(schema):
            if options.features is not None:
                raise UsageError("a sparse matrix takes no `features`; slice its columns instead")
            return Columns(sparse[0], (), numeric_target=numeric_target, sparse_width=sparse[1]).again(
                schema, options
            )
        if isinstance(options.features, list):
            features = options.features
        else:
            holdout = options.held_out
            excluded = options.features.names if isinstance(options.features, AllBut) else []
            require_columns(schema, excluded)
            splitters = [options.folds.key, *((holdout.key, holdout.time) if holdout else ())]
            others = {options.target, options.weight, *excluded, *flatten(*filter(None, splitters))}
            features = [name for name in schema.names if name not in others]
        require_columns(schema, features)
        if not features:
            raise UsageError("expected at least one feature, but no column is left", about=("features",))
        if len(set(features)) < len(features):
            twice = next(name for name in features if features.count(name) > 1)
            raise UsageError(f"the feature {twice!r} is listed twice", about=("features", twice))
        if options.target in features:
            raise UsageError(
                f"the target {options.target!r} is also a feature", about=("features", options.target)
            )
        types = dict(zip(schema.names, schema.types, strict=True))
        text = tuple(name for name in features if types[name].id == pa.lib.Type_STRING)
        return Columns(tuple(features), text, numeric_target=numeric_target).again(schema, options)

    def again(self, schema: pa.Schema, options: FitOptions) -> Columns:
        """The same features, in a table that may have its target and its weights under other names."""
        target, weight = options.target, options.weight
        require_columns(schema, [name for name in (target, weight) if name is not None])
        if weight is not None and not _is_numeric(schema.field(weight).type):
            found = type_name(schema.field(weight).type)
            raise UsageError(f"expected numbers as weights, but {weight!r} is {found}", about=("weight",))
        arrow = None if target is None else schema.field(target).type
        if arrow is not None and not (_is_numeric if self.numeric_target else _is_label)(arrow):
            raise UsageError(
                f"expected {'numbers' if self.numeric_target else 'labels'} as the target, "
                f"but {target!r} is {type_name(arrow)}",
                about=("target",),
            )
        self.require_features(schema)
        return replace(self, target=target, target_type=arrow, weight=weight)

    @property
    def names(self) -> Sequence[str]:
        """Of the features, as the user knows them."""
        return [f"x{index}" for index in range(self.sparse_width)] or self.features

    @property
    def numeric(self) -> list[str]:
        text = set(self.text)
        return [] if self.sparse_width else [name for name in self.features if name not in text]

    @property
    def used(self) -> list[str]:
        return list(
            dict.fromkeys(name for name in (*self.features, self.target, self.weight) if name is not None)
        )

    def require_features(self, schema: pa.Schema) -> None:
        if self.sparse_width and not sparse_features(schema):
            raise UsageError(
                "the model was fitted on a sparse matrix, so give it a sparse matrix or an array"
            )
        require_columns(schema, self.features)
        for name in () if self.sparse_width else self.features:
            found = schema.field(name).type
            if found.id in _STACKABLE and name not in self.text:
                continue
            if found == pa.null() or (found == pa.string() if name in self.text else _is_numeric(found)):
                continue
            cause = f"expected numbers, booleans or text as features, but {name!r} is {type_name(found)}"
            if name in self.text or found == pa.string():
                fitted = "text" if name in self.text else "numbers"
                cause = f"the model was fitted with {fitted} in {name!r}, but here it is {type_name(found)}"
            raise UsageError(f"{cause}; cast it, or derive a number", about=("features", name))

    def read(self, block: Block) -> RawBlock:
        """NaN counts as null, so the block may come from `read_with_nan`."""
        numeric = self.numeric
        values, gaps = _stacked(block.select(numeric))
        texts = [block.column(name) for name in self.text]
        texts = [column.cast(pa.string()) if column.type == pa.null() else column for column in texts]
        gaps |= {at: np.asarray(c.is_null()) for at, c in enumerate(texts, len(numeric)) if c.null_count}
        nulls = np.zeros(len(numeric) + len(texts) + 1, int)
        nulls[list(gaps)] = [np.count_nonzero(each) for each in gaps.values()]
        target, targets = None, None
        if self.target is not None:
            target = without_nan(block.column(self.target))
            nulls[-1] = target.null_count
            if self.numeric_target:
                targets = _stacked(block.select([self.target]), "target")[0][0].astype(float, copy=False)
        return RawBlock(
            values,
            tuple(map(Coded.of, texts)),
            None if target is None or self.numeric_target else Coded.of(target),
            None if self.weight is None else _weights(self.weight, block.column(self.weight)),
            nulls,
            np.logical_or.reduce(list(gaps.values())) if gaps else None,
            targets=targets,
            sparse=as_matrix(block, self.features, self.sparse_width, LARGEST_VALUE)
            if self.sparse_width
            else None,
        )


def _is_label(arrow: pa.DataType) -> bool:
    return not pa.types.is_nested(arrow) and arrow != pa.null()


def _is_numeric(arrow: pa.DataType) -> bool:
    return is_number(arrow) or arrow == pa.bool_()


def _stacked(block: Block, role: str = "feature") -> tuple[Floats, dict[int, Array]]:
    """As (columns, rows); and for each column that has nulls or NaN, where they are.

    It works on all the columns at once, since a call for each is most of the cost of a wide block.
    """
    kinds = {arrow.id for arrow in block.schema.types}
    dtype = np.float32 if kinds == {pa.lib.Type_FLOAT} else np.float64
    if not (kinds and len(block)):
        return np.empty((block.num_columns, len(block)), dtype), {}
    if not kinds <= _STACKABLE:
        columns = [c if c.type.id in _STACKABLE else c.cast(pa.float64(), safe=False) for c in block.columns]
        block = pa.record_batch(columns, names=block.schema.names)
    values = block.to_tensor(null_to_nan=True, row_major=False).to_numpy().T.astype(dtype, copy=False)
    gaps = {}
    for index in lines_beyond(values, LARGEST_VALUE).tolist():
        if (largest := float(np.fmax.reduce(np.abs(values[index])))) > LARGEST_VALUE:
            found = "infinity" if largest == np.inf else f"a value beyond {LARGEST_VALUE:g}"
            name = block.schema.names[index]
            raise DataError(f"the {role} {name!r} holds {found}; filter those rows or derive a null")
        gaps[index] = np.isnan(values[index])
    return values, gaps


def _weights(name: str, column: pa.Array) -> Floats:
    weights = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False, writable=True)
    for weight in weights[~((weights >= 0) & (weights < np.inf))][:1]:
        raise DataError(
            f"expected finite weights of 0 or more in {name!r}, "
            f"found {'null' if np.isnan(weight) else weight}"
        )
    return weights
