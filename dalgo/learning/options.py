"""What a fit is told beside the algorithm's own parameters. They are a model's keys in a pipeline."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, WithJsonSchema, model_validator

from dalgo.errors import UsageError
from dalgo.learning.validation import Settings

Missing = Literal["error", "drop", "impute"]

MOST_FOLDS = 100

_Fraction = Annotated[float, Field(gt=0, lt=1)]
_Folds = Annotated[int, Field(ge=2, le=MOST_FOLDS)]
_Names = str | Annotated[list[str], Field(min_length=1)]


class AllBut(Settings):
    names: Annotated[list[str], Field(alias="except", description="Columns that are not features.")]


class Holdout(Settings):
    """`fraction` and perhaps `key`; or `time` and `last`; or `table`."""

    fraction: Annotated[_Fraction | None, Field(description="The share of the rows, or of the keys.")] = None
    key: Annotated[_Names | None, Field(description="Rows that agree in these columns stay together.")] = None
    time: Annotated[str | None, Field(description="The column that says which rows are the latest.")] = None
    last: Annotated[
        _Fraction | Annotated[int, Field(ge=1)] | str | None,
        Field(description="A share of the rows, a number of rows, or a span such as `30 days`."),
    ] = None
    table: Annotated[Any, WithJsonSchema({"type": "string"}), Field(description="A table of test rows.")] = (
        None
    )

    @model_validator(mode="after")
    def _is_one_form(self) -> Self:
        given = [name for name, value in self if value is not None]
        if given not in (["fraction"], ["fraction", "key"], ["time", "last"], ["table"]):
            raise UsageError(
                "expected `holdout` to be a fraction, {fraction, key}, {time, last} or {table}, "
                f"found {{{', '.join(given)}}}"
            )
        return self


class CrossValidation(Settings):
    folds: _Folds = 5
    key: Annotated[_Names | None, Field(description="Rows that agree in these columns share a fold.")] = None


class FitOptions(Settings):
    features: Annotated[
        Annotated[list[str], Field(min_length=1)] | AllBut | None,
        Field(description="The columns to learn from: a list, or {except: [...]}."),
    ] = None
    target: Annotated[str | None, Field(description="The column to predict.")] = None
    positive: Annotated[
        Any, Field(description="Which of two classes is the positive one; by default the greater.")
    ] = None
    weight: Annotated[str | None, Field(description="A column of weights; 2 counts a row twice.")] = None
    missing: Annotated[
        Missing | None,
        Field(description="What to do about nulls: by default `error`, but trees take them as they are."),
    ] = None
    scale: Annotated[
        Literal["standard"] | None, Field(description="Give each numeric feature a variance of 1.")
    ] = None
    holdout: Annotated[
        _Fraction | Holdout | None,
        Field(description="The rows kept out of training, on which the metrics are measured."),
    ] = None
    refit: Annotated[bool, Field(description="After measuring on the holdout, fit on all the rows.")] = False
    cv: Annotated[
        _Folds | CrossValidation | None, Field(description="Folds to cross-validate the training rows in.")
    ] = None
    tune: Annotated[
        dict[str, list[Any] | str] | None,
        Field(description="From parameters to the values to try, and perhaps the `metric` to choose by."),
    ] = None
    items: Annotated[str | None, Field(description="A list column that holds each basket.")] = None
    transaction: Annotated[
        str | None, Field(description="With `item`: the column that names the basket.")
    ] = None
    item: Annotated[str | None, Field(description="With `transaction`: the column of one item a row.")] = None
    order_by: Annotated[_Names | None, Field(description="The order of an online model's rounds.")] = None
    checks: Annotated[
        list[str], Field(description="SQL conditions on the metrics, such as roc_auc >= 0.6.")
    ] = []

    @model_validator(mode="after")
    def _refits_a_split(self) -> Self:
        if self.refit and (self.held_out is None or self.held_out.table is not None):
            raise UsageError(
                "`refit` adds the held-out rows to training, so it needs a `holdout` that is not a table",
                about=("refit",),
            )
        return self

    def given(self) -> list[str]:
        """The keys that are not at their defaults."""
        return [
            name
            for name, field in FitOptions.model_fields.items()
            if getattr(self, name) is not None and getattr(self, name) != field.default
        ]

    @property
    def held_out(self) -> Holdout | None:
        return Holdout(fraction=self.holdout) if isinstance(self.holdout, float) else self.holdout

    @property
    def folds(self) -> CrossValidation:
        """Unless `cv` says otherwise, a key that keeps rows on one side keeps them in one fold too."""
        cv = CrossValidation(folds=self.cv) if isinstance(self.cv, int) else self.cv or CrossValidation()
        holdout = self.held_out
        return CrossValidation(folds=cv.folds, key=cv.key or (holdout.key if holdout else None))
