from typing import Annotated

from typer import Argument, Option

from fairseq_ext import recipes
from fairseq_ext.errors import UserError


def flags(
    config: Annotated[str | None, Argument(help="As in ted, or the path of a YAML file.")] = None,
    overrides: Annotated[list[str] | None, Argument(help="As in system=static.")] = None,
    command: Annotated[str, Option("--for", help="prepare, train, export or evaluate.")] = "train",
    folder: Annotated[bool, Option("--folder", help="Print where the configs are.")] = False,
) -> None:
    """Print a recipe's config as flags, a word on each line."""
    if folder:
        print(recipes.config_folder())
    elif config is None:
        raise UserError("name a config, as in fairseq-ext flags ted")
    else:
        print(*recipes.command_flags(recipes.compose(config, overrides or ()), command), sep="\n")
