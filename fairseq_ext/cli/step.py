from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def step(
    result: Annotated[Path, Argument(help="The file or folder that the step makes.")],
    command: Annotated[list[str], Argument(help="Its command, after --.")],
    reads: Annotated[list[Path] | None, Option(help="A file or folder that it reads.")] = None,
    model: Annotated[str | None, Option(help="The model that it converts.")] = None,
    finished: Annotated[bool, Option("--finished", help="The command has succeeded.")] = False,
) -> None:
    """For the recipes: print why a step must run, or nothing if its result is up to date."""
    from fairseq_ext.steps import Step

    if finished:
        Step(result, command).finish()
    elif (cause := Step(result, command).begin(reads or (), model)) is not None:
        print(cause)
