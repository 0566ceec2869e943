"""`rapport sample`. It reads the store directly, and needs no server."""

from typing import Annotated

import typer

from app.cli.processes import configure_service_process
from app.cli.terminal import exit_with_error, print_text
from app.errors import RequestError
lazy from app.serving.sampling import sample_replies
lazy from app.settings import Settings
lazy from app.store.artifacts import DamagedArtifactError
lazy from model.errors import PromptError


def print_samples(
    version: Annotated[
        int | None, typer.Argument(ge=0, le=2**31 - 1, description="By default the live one.")
    ] = None,
    prompt: Annotated[
        str | None,
        typer.Option(description="The user's message. An unconditional model needs none."),
    ] = None,
    sample_count: Annotated[int, typer.Option("--count", "-n", ge=1, le=100_000)] = 10,
    temperature: Annotated[float, typer.Option(ge=0, le=2)] = 1.0,
    max_tokens: Annotated[
        int | None, typer.Option(ge=1, description="By default the server's.")
    ] = None,
    seed: Annotated[int | None, typer.Option(ge=0, le=2**31 - 1)] = None,
) -> None:
    """Print samples from a version, one per line."""
    with configure_service_process():
        settings = Settings.from_environment()
        try:
            replies = sample_replies(
                settings,
                version,
                prompt,
                sample_count=sample_count,
                temperature=temperature,
                max_tokens=max_tokens,
                seed=seed,
            )
        except PromptError as error:
            exit_with_error(f"The prompt can't be used: {error}.")
        except (DamagedArtifactError, RequestError) as error:
            exit_with_error(str(error))
    for reply in replies:
        print_text(" ".join(reply.split()))
