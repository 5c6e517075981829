"""The `cctlib` command. It has `run` and `cache`, and plug-ins add the other commands."""

import errno
import os
import signal
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import cctlib  # its names load on first use, so each command waits only for its own libraries
from cctlib import plugins
from cctlib.errors import CCTError, InputError
from cctlib.files import cache_dir, cache_entries, cache_limit, data_dir, output_dir, remove
from cctlib.progress import say

PROFILES = click.Choice(["smoke", "laptop", "paper"])
HELP = {"help_option_names": ["-h", "--help"], "show_default": True}


class Command(click.Command):
    """An option that may be repeated also takes several values at once, as in `--seeds 0 1`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        lists = {name for x in self.params if x.multiple and x.nargs == 1 for name in x.opts}
        lists -= {"--remove"}
        words: list[str] = []
        for word in args:
            if len(words) > 1 and words[-2] in lists and not word.startswith("-"):
                words.append(words[-2])
            words.append(word)
        return super().parse_args(ctx, words)


@click.group("cctlib", context_settings=HELP)
@click.version_option(cctlib.__version__)
def cli() -> None:
    """Concept-Centric Transformers: check the paper, or explain your own images."""


cli.command_class = Command


@cli.command()
@click.argument("recipe")
@click.option("--profile", type=PROFILES, default="laptop")
@click.option("--models", multiple=True, metavar="MODEL...", help="Default: all but the rivals.")
@click.option("--seeds", multiple=True, type=int, metavar="N...", help="Default: the recipe's.")
@click.option("--setting", default="", metavar="NAME", help="One of the recipe's settings.")
@click.option("--sweep", metavar="NAME", help="One of the recipe's ablations.")
@click.option("--trials", is_flag=True, help="The tuning runs, in place of the tested ones.")
@click.option("--workers", type=int, help="Processes that prepare images, as in CCT_WORKERS.")
@click.option("--fresh", is_flag=True, help="Train again, even where there is a record.")
@click.option("--out", metavar="DIR", help="Write results/ under DIR.")
def run(recipe: str, workers: int | None, fresh: bool, out: str | None, **which: Any) -> None:
    """Train the runs of a RECIPE, such as mnist or a YAML file, without a notebook."""
    if workers is not None:
        os.environ["CCT_WORKERS"] = str(workers)
    specs = _specs(cctlib.recipe(recipe), **which)
    runner = cctlib.Runner(output_dir(out, which["profile"]), fresh=fresh)
    earlier = [None if fresh else runner.find(spec) for spec in specs]
    for record, old in zip(runner.run_all(specs), earlier, strict=True):
        source = ", from its record (--fresh trains it again)" if record == old else ""
        say(f"{record.spec.key}: {record.metrics['accuracy']:.2f}% accuracy{source}")
    say(f"New records go to {runner.results / 'runs'}.")


def _specs(
    recipe: Any,
    profile: str,
    models: Sequence[str],
    seeds: Sequence[int],
    setting: str,
    sweep: str | None,
    trials: bool,
) -> list[Any]:
    if sweep and (setting or trials):
        raise InputError("A sweep names its own setting. Give --sweep or --setting, not both.")
    if sweep:
        specs = recipe.sweep(sweep, profile, seeds)
    elif trials:
        specs = recipe.trials(profile, rivals=False, setting=setting)
        specs += recipe.trials(profile, rivals=True, setting=setting)
        if not specs:
            raise InputError(f"{recipe.title} ({profile}) has no trials for these runs.")
    else:
        specs = recipe.specs(profile, setting, seeds, models)
    known = [*dict.fromkeys(spec.model for spec in specs)]
    unknown = set(models) - set(known)
    if unknown:
        raise InputError(f"These runs have no {sorted(unknown)}. Choose from: {', '.join(known)}.")
    return [spec for spec in specs if spec.model in (models or known)]


@cli.command()
@click.argument("action", type=click.Choice(["show", "clear"]), default="show")
def cache(action: str) -> None:
    """Show how much room the cache takes, or clear it. Only cctlib's own files count."""
    print(f"The cache is {cache_dir()}. It keeps at most {cache_limit() / 1e9:g} GB of features.")
    files = cache_entries()
    sizes_by_kind = defaultdict(list)
    for file in files:
        sizes_by_kind[file.relative_to(cache_dir()).parts[0]].append(file.stat().st_size)
    for kind, sizes in sizes_by_kind.items():
        print(f"  {kind}: {len(sizes):,} files, {sum(sizes) / 1e6:,.1f} MB")
    if action == "clear":
        remove(files, cache_dir())
        print("It is now empty of cctlib's files. Any others were left.")


def _disk_advice(error: Exception) -> str:
    """Return advice for a full disk. An error that names no file comes from the cache."""
    if not isinstance(error, OSError) or error.errno not in (errno.ENOSPC, errno.EDQUOT):
        return ""
    file = Path(error.filename or cache_dir()).absolute()
    other = "write elsewhere with --out"
    if file.is_relative_to(cache_dir()):
        other = "move the cache with CCT_CACHE"
    elif file.is_relative_to(data_dir()):
        other = "move the data with CCT_DATA"
    return f". Free some space there, or {other}. The command then goes on."


def main(arguments: Sequence[str] | None = None, command: click.Command = cli) -> int:
    """Run a command. Return 1 if some work failed, 2 on bad input, and 130 if it was stopped."""
    plugins.load("cctlib.commands")
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that we tidy up
    try:
        return command.main(arguments, command.name, standalone_mode=False) or 0
    except click.UsageError as error:
        error.show()
        return 2
    except (CCTError, OSError) as error:
        print(f"cctlib: {error}{_disk_advice(error)}", file=sys.stderr)
        return 2
    except click.Abort:
        print("cctlib: stopped. Run the same command to go on.", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, usual)
