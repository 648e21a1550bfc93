"""The arguments and options that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from dalgo.errors import UsageError

File = Annotated[Path, typer.Argument(metavar="FILE", help="The pipeline file.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Override a parameter. May be repeated."),
]
StateDir = Annotated[Path | None, typer.Option(metavar="DIR", help="By default, .dalgo beside the file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@dataclass(frozen=True)
class RunOptions:
    settings: Settings = None
    state_dir: StateDir = None
    memory_limit: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE", help="Such as 2GB. By default, 75% of the machine's or container's memory."
        ),
    ] = None
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Start a local cluster of N processes.")
    ] = None
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Use an existing Dask cluster.")
    ] = None
    tls_ca_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The cluster's certificate authority.")
    ] = None
    tls_cert: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The certificate to show the cluster.")
    ] = None
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="That certificate's private key.")] = (
        None
    )
    dashboard: Annotated[
        int | None, typer.Option(metavar="PORT", help="With --workers, serve Dask's dashboard on loopback.")
    ] = None

    def keywords(self) -> dict[str, Any]:
        """For `dalgo.run`."""
        return {"params": parameters(self.settings), "state_dir": self.state_dir} | self.session()

    def session(self) -> dict[str, Any]:
        """For `dalgo.session`."""
        return {key: value for key, value in asdict(self).items() if key not in ("settings", "state_dir")}

    def arguments(self) -> list[str]:
        """For `dalgo run`."""
        given = {key: value for key, value in asdict(self).items() if value is not None and key != "settings"}
        return [
            *(f"--set={setting}" for setting in self.settings or ()),
            *(f"--{key.replace('_', '-')}={value}" for key, value in given.items()),
        ]


def with_run_options(command: Callable[..., None]) -> Callable[..., None]:
    """Typer sees each field of `RunOptions` in place of the command's parameter `options`."""
    shared = inspect.signature(RunOptions).parameters
    own = [each for each in inspect.signature(command).parameters.values() if each.name != "options"]

    @wraps(command)
    def gathering(**given: Any) -> None:
        options = RunOptions(**{name: given.pop(name) for name in shared})
        command(**given, options=options)

    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *shared.values())]
    vars(gathering)["__signature__"] = inspect.Signature(parameters)
    gathering.__annotations__ = {each.name: each.annotation for each in parameters}
    return gathering


def parameters(settings: list[str] | None) -> dict[str, str]:
    for setting in settings or ():
        if "=" not in setting:
            raise UsageError(f"expected --set NAME=VALUE, found {setting!r}")
    return dict(setting.split("=", 1) for setting in settings or ())
