"""The keys of a pipeline file."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from dalgo.engine.memory import parse_size
from dalgo.errors import UsageError
from dalgo.learning.options import FitOptions
from dalgo.learning.validation import Settings
from dalgo.pipeline.checks import Check
from dalgo.pipeline.schedule.spec import ScheduleSpec
from dalgo.pipeline.steps import Names, Step


class _Checked(Settings):
    checks: Annotated[
        list[str | Check], Field(description="All must hold before anything is published.")
    ] = []


class SourceSpec(_Checked):
    path: Annotated[str, Field(description="A file, a folder or a pattern, relative to this file, or a URL.")]
    format: Annotated[
        Literal["parquet", "csv", "tsv", "jsonl", "baskets", "delta"] | None,
        Field(description="By default, from the files' names."),
    ] = None
    types: Annotated[dict[str, str], Field(description="From columns to their types.")] = {}
    delimiter: Annotated[str | None, Field(description="The character between fields.")] = None
    decimal: Annotated[Literal[".", ","] | None, Field(description="The decimal mark.")] = None
    header: Annotated[bool | None, Field(description="Whether the first row names the columns.")] = None
    columns: Annotated[list[str] | None, Field(description="Names for the columns.")] = None
    skip: Annotated[
        Annotated[int, Field(ge=0)] | None, Field(description="Lines to pass over at the top.")
    ] = None
    nulls: Annotated[
        list[str | int] | None, Field(description="The cells that mean null, beside empty ones.")
    ] = None
    encoding: Annotated[str | None, Field(description="Such as utf-8 or cp1252.")] = None
    date_format: Annotated[str | None, Field(description="Such as %d/%m/%Y.")] = None
    incremental: Annotated[
        bool | Literal["append"],
        Field(description="Take only the files not yet processed. With `append`, their rows outlast them."),
    ] = False


class TableSpec(_Checked):
    from_: Annotated[str, Field(alias="from", description="A source, a table or a model's result table.")]
    steps: list[Step] = []
    cache: Annotated[bool, Field(description="With false, it runs every time, changed or not.")] = True


class ModelSpec(FitOptions):
    from_: Annotated[str | None, Field(alias="from", description="The table to learn from.")] = None
    algorithm: Annotated[str | None, Field(description="`dalgo algorithms` lists them.")] = None
    params: Annotated[dict[str, Any], Field(description="The algorithm's parameters.")] = {}
    seed: Annotated[
        Annotated[int, Field(ge=0)] | None, Field(description="Seeds every random choice; 0 by default.")
    ] = None
    resume: Annotated[bool, Field(description="Go on from the last run's state, with just the new rows.")] = (
        False
    )
    classes: Annotated[
        list[Any] | None, Field(description="With `resume`: every label, if the first run may lack some.")
    ] = None
    load: Annotated[
        str | None, Field(description="In place of all the other keys, the path of a saved model.")
    ] = None

    @property
    def test_table(self) -> str | None:
        return None if self.held_out is None or self.held_out.table is None else str(self.held_out.table)

    @model_validator(mode="after")
    def _is_loaded_or_fitted(self) -> Self:
        if self.load is not None:
            for name in self.model_fields_set - {"load"}:
                key = name.removesuffix("_")
                raise UsageError(
                    f"a model with `load` is already fitted, so it takes no `{key}`", about=(key,)
                )
            return self
        for key, value in (("from", self.from_), ("algorithm", self.algorithm)):
            if value is None:
                raise UsageError(f"expected the key `{key}`, which is missing")
        if self.classes is not None and not self.resume:
            raise UsageError("`classes` is for a model with `resume: true`", about=("classes",))
        for key in ("cv", "tune", "refit") if self.resume else ():
            if getattr(self, key):
                raise UsageError(f"a model with `resume` takes no `{key}`", about=(key,))
        if self.seed is not None and "random_state" in self.params:
            raise UsageError("give `seed` or `random_state`, not both", about=("seed",))
        return self


class Gate(Settings):
    beats: Literal["production"] = "production"
    metric: Annotated[str, Field(description="On which both models are scored, on the new one's holdout.")]
    margin: Annotated[float, Field(description="By more than this; below 0, it may be that much worse.")] = (
        0.0
    )


class OutputSpec(Settings):
    path: Annotated[str, Field(description="Relative to this file, or a URL.")]
    format: Annotated[
        Literal["parquet", "csv", "delta"] | None, Field(description="By default, from the path.")
    ] = None
    partition_by: Annotated[Names, Field(description="Columns whose values name subfolders.")] = []
    replace_where: Annotated[
        str | None, Field(description="Replace only the rows for which this SQL is true.")
    ] = None
    versioned: Annotated[bool, Field(description="For a model: the path is a folder of its versions.")] = (
        False
    )
    publish_if: Annotated[
        Gate | None, Field(description="For a model: what it must do to replace the last.")
    ] = None


class Keep(Settings):
    runs: Annotated[int, Field(ge=1, description="In the history.")] = 1000
    versions: Annotated[int, Field(ge=2, description="Of each versioned model.")] = 20
    cache: Annotated[
        str | Literal[0], Field(description="The most that fitted models and tables may take.")
    ] = "5GB"

    @model_validator(mode="after")
    def _is_a_size(self) -> Self:
        _ = self.cache_bytes
        return self

    @property
    def cache_bytes(self) -> int:
        size = parse_size(self.cache)
        if size is None:
            raise UsageError(f"expected a size such as 5GB, found {self.cache!r}", about=("cache",))
        return size


class FileSpec(Settings):
    """A dalgo pipeline. Sources, tables and models share one namespace, and their order means nothing."""

    name: Annotated[str | None, Field(description="By default, the file's name.")] = None
    description: str | None = None
    include: Annotated[Names, Field(description="Other files whose definitions join these.")] = []
    timezone: Annotated[str, Field(description="In which expressions are evaluated.")] = "UTC"
    params: Annotated[dict[str, Any], Field(description="Values for $name, which --set can change.")] = {}
    env: Annotated[dict[str, str], Field(description="From parameters to the variables that fill them.")] = {}
    schedule: Annotated[ScheduleSpec | None, Field(description="For `dalgo schedule`.")] = None
    keep: Annotated[Keep, Field(description="How much of the past is kept.")] = Keep.model_construct()
    sources: dict[str, str | SourceSpec] = {}
    tables: dict[str, TableSpec] = {}
    models: dict[str, ModelSpec] = {}
    outputs: Annotated[dict[str, str | OutputSpec], Field(description="What is published, and where.")] = {}
