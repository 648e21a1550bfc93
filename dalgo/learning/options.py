"""What a fit is told beside the algorithm's own parameters. They are a model's keys in a pipeline."""

from typing import Annotated, Any, Literal

from pydantic import Field

from dalgo.learning.validation import Settings

Missing = Literal["error", "drop", "impute"]


class AllBut(Settings):
    names: Annotated[list[str], Field(alias="except", description="Columns that are not features.")]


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
    missing: Annotated[Missing, Field(description="What to do about nulls in the features.")] = "error"
    scale: Annotated[
        Literal["standard"] | None, Field(description="Give each numeric feature a variance of 1.")
    ] = None
    holdout: Annotated[
        Annotated[float, Field(gt=0, lt=1)] | None,
        Field(description="The share of rows kept out of training, on which the metrics are measured."),
    ] = None
    checks: Annotated[
        list[str], Field(description="SQL conditions on the metrics, such as roc_auc >= 0.6.")
    ] = []
