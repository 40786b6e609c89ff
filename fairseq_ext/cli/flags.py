from typing import Annotated

from typer import Argument, Option

from fairseq_ext import recipes
from fairseq_ext.errors import UserError


def flags(
    config: Annotated[str | None, Argument(help="As in ted, or the path of a YAML file.")] = None,
    overrides: Annotated[list[str] | None, Argument(help="As in system=static.")] = None,
    command: Annotated[str, Option("--for", help="prepare, train, export or evaluate.")] = "train",
    folder: Annotated[bool, Option("--folder", help="Print where the configs are.")] = False,
    gpus: Annotated[int | None, Option(help="Spread each update over so many GPUs.")] = None,
    precision: Annotated[str | None, Option(help="fp32, fp16, bf16 or amp.")] = None,
) -> None:
    """Print a recipe's config as flags, a word on each line."""
    if folder:
        print(recipes.config_folder())
    elif config is None:
        raise UserError("name a config, as in fairseq-ext flags ted")
    else:
        composed = recipes.compose(config, overrides or ())
        if gpus is not None:
            composed = recipes.on_gpus(composed, gpus)
        if precision is not None:
            composed = recipes.in_precision(composed, precision)
        print(*recipes.command_flags(composed, command), sep="\n")
