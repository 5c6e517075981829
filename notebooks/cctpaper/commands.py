"""The paper's commands. Each imports only what it needs, when it runs."""

from typing import Any

import click

from cctlib.cli import PROFILES, cli


@cli.command()
@click.argument("notebooks", nargs=-1)
@click.option("--profile", type=PROFILES, help="Default: laptop.")
@click.option("--fresh", is_flag=True, help="Train again, even where there is a record.")
@click.option("--out", metavar="DIR", help="Write figures/, results/ and build/ under DIR.")
@click.option(
    "-p",
    "parameters",
    nargs=2,
    multiple=True,
    metavar="NAME VALUE",
    help="Set a notebook's parameter, as in -p lr 5e-5 or -p seeds [1,2].",
)
@click.option("--update", is_flag=True, help="Also refresh notebooks/ and the docs' tables.")
def reproduce(notebooks: list[str], parameters: Any, update: bool, **flags: Any) -> int:
    """Redraw every table and figure, or those of some NOTEBOOKS, such as mnist."""
    from cctpaper import reproduce

    values = dict(parameters) | {name: value for name, value in flags.items() if value}
    return 0 if reproduce.reproduce(notebooks, values, update) else 1


@cli.command()
@click.argument("folder")
def init(folder: str) -> None:
    """Copy the notebooks, recipes and records into a FOLDER of your own."""
    from cctpaper import project

    print(project.init(folder))


@cli.command(context_settings={"ignore_unknown_options": True})
@click.argument("options", nargs=-1)
def lab(options: list[str]) -> None:
    """Open the notebooks in JupyterLab, which gets any OPTIONS."""
    from cctpaper import project

    project.open_lab(options)


@cli.command()
@click.argument("name")
def data(name: str) -> None:
    """Download, verify and describe a data set, such as mnist. CCT_DATA names the folder."""
    from cctpaper.datasets.catalog import describe, fetch

    print(describe(fetch(name)))
