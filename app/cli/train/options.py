"""The options that several `rapport train` commands share."""

from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

DataOption = Annotated[
    list[Path],
    typer.Option(
        "--data",
        exists=True,
        dir_okay=False,
        show_default=False,
        description="Any file that `rapport import` reads, or a .txt with one sequence per line.",
    ),
]
FromOption = Annotated[
    int | None,
    typer.Option("--from", ge=0, le=2**31 - 1, description="Start from this version's anchor."),
]
PromoteOption = Annotated[
    bool, typer.Option("--promote", description="Make the version live, if it passes the gate.")
]
MinutesOption = Annotated[
    float, typer.Option("--minutes", ge=0.001, description="The maximum training time.")
]
SeedOption = Annotated[int, typer.Option("--seed", ge=0, le=2**31 - 1)]


def drop_unset_options(**options: object) -> dict[str, Any]:
    """Return the `options` that are not None."""
    return {name: value for name, value in options.items() if value is not None}


def flatten_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Return `command` with each dataclass parameter replaced by its fields.

    Typer has no option groups, so this is how commands share a set of options.
    """
    group_types: dict[str, Any] = {}
    flat_parameters: list[Parameter] = []
    for name, parameter in signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            group_types[name] = parameter.annotation
            flat_parameters += signature(group_types[name]).parameters.values()
        else:
            flat_parameters.append(parameter)

    @wraps(command)
    def call_with_groups(**arguments: Any) -> None:
        groups = {}
        for name, group_type in group_types.items():
            fields = {field: arguments.pop(field) for field in signature(group_type).parameters}
            groups[name] = group_type(**fields)
        command(**groups, **arguments)

    vars(call_with_groups)["__signature__"] = Signature(
        [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in flat_parameters]
    )
    call_with_groups.__annotations__ = {
        parameter.name: parameter.annotation for parameter in flat_parameters
    }
    return call_with_groups
