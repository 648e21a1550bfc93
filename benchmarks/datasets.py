"""Generated inputs. Each is written once, and found again by its name."""

import shutil
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def generated(path, tables):
    """A folder with a Parquet file for each table, unless it is there already."""
    if not path.exists():
        draft = path.with_name(path.name + "-draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        for index, table in enumerate(tables):
            pq.write_table(pa.table(table), draft / f"part-{index:03}.parquet")
        draft.rename(path)
    return path


@dataclass(frozen=True)
class Points:
    """Columns x0, x1...: centres from N(0, spread^2) plus unit noise. `y` is logistic in them."""

    rows: int
    width: int
    clusters: int = 64
    spread: float = 1.0
    classes: int = 2
    dtype: str = "float64"
    files: int = 16

    def __call__(self, folder, scale):
        rows = max(int(self.rows * scale), 1000) // self.files
        name = "points-" + "-".join(map(str, {**vars(self), "rows": rows * self.files}.values()))
        return generated(folder / name, self._files(rows))

    def _files(self, rows):
        generator = np.random.default_rng(0)
        centres = generator.normal(size=(self.clusters, self.width)) * self.spread
        slopes = generator.normal(size=(self.width, self.classes)) / np.sqrt(self.width)
        for _ in range(self.files):
            points = centres[generator.integers(self.clusters, size=rows)] + generator.normal(
                size=(rows, self.width)
            )
            labels = (points @ slopes + generator.gumbel(size=(rows, self.classes))).argmax(axis=1)
            columns = np.ascontiguousarray(points.T, self.dtype)
            yield {f"x{index}": column for index, column in enumerate(columns)} | {
                "y": labels.astype(np.int8)
            }


def point_batches(path):
    """(features, y) in float64, a little at a time."""
    for file in sorted(path.glob("*.parquet")):
        for batch in pq.ParquetFile(file).iter_batches(50_000):
            features = np.column_stack(batch.drop_columns("y").columns).astype(float)
            yield features, batch["y"].to_numpy()
