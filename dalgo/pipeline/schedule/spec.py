"""The `schedule` key of a pipeline file."""

import re
from datetime import date, datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from dalgo.errors import UsageError
from dalgo.learning.validation import Settings
from dalgo.pipeline.schedule.periods import Periods, read_bound, zone_named

_UNITS = {
    name: seconds
    for names, seconds in (
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
    )
    for name in names.split()
}
_TERM = r"(\d{1,6}(?:\.\d+)?) *([a-z]+) *"


def duration(text: Any) -> timedelta:
    """From `30s`, `10 minutes` or `1h 30m`."""
    words = text.strip().lower() if isinstance(text, str) else ""
    terms = re.findall(_TERM, words) if re.fullmatch(f"(?:{_TERM}){{1,4}}", words) else []
    seconds = sum(float(number) * _UNITS.get(unit, float("nan")) for number, unit in terms)
    if not seconds > 0:
        raise UsageError(f"expected a length of time above 0, such as 30s, 10 minutes or 2h, found {text!r}")
    return timedelta(seconds=seconds)


def _is_duration(text: Any) -> Any:
    duration(text)
    return text


Duration = Annotated[str, BeforeValidator(_is_duration)]


class ScheduleSpec(Settings):
    """When `dalgo schedule` runs the pipeline."""

    cron: Annotated[str, Field(description='Five fields, such as "0 3 * * *", or a name such as "@daily".')]
    timezone: Annotated[str | None, Field(description="Of the cron. By default, the pipeline's.")] = None
    lookback: Annotated[
        int, Field(ge=0, le=10_000, description="Earlier periods that each run covers again.")
    ] = 0
    catch_up: Annotated[
        Literal["all", "latest"], Field(description="Which of the periods that were missed are run.")
    ] = "all"
    since: Annotated[
        datetime | date | None,
        Field(description="Nothing earlier is run. Without it, a new schedule begins at the latest period."),
    ] = None
    retries: Annotated[int, Field(ge=0, description="Further attempts after a run fails.")] = 2
    retry_delay: Annotated[
        Duration, Field(description="The wait before the first retry. It doubles for each one after.")
    ] = "1m"
    timeout: Annotated[Duration | None, Field(description="An attempt that takes longer is stopped.")] = None
    on_failure: Annotated[
        str | None, Field(description="A shell command to run when a period's last attempt has failed.")
    ] = None

    def periods(self, pipeline_timezone: str) -> Periods:
        return Periods(self.cron, self.timezone or pipeline_timezone, self.lookback)

    @field_validator("cron")
    @classmethod
    def _fires(cls, cron: str) -> str:
        Periods(cron, "UTC")
        return cron

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, name: str | None) -> str | None:
        if name is not None:
            zone_named(name)
        return name

    @field_validator("since", mode="before")
    @classmethod
    def _is_a_date(cls, value: Any) -> Any:
        try:
            return None if value is None else read_bound(str(value))
        except ValueError:
            raise UsageError(
                f"expected a date such as 2027-01-31 for `since`, found {str(value)!r}"
            ) from None
