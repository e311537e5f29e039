"""The `depthtrials` command. Each command imports what it needs, so that the others stay quick."""

import shlex
import signal
import sys
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

import depthtrials
from depthtrials.common.errors import InputError, UnfinishedError

app = typer.Typer(
    help="Which loss should I train my depth network with, and is the difference real?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, a password among them
    rich_markup_mode=None,
)

StudyFolder = Annotated[Path, typer.Argument(metavar="DIR", help="The study's output folder.")]
Device = Annotated[
    str | None,
    typer.Option(metavar="D", help="cpu, cuda or cuda:N. Default: a GPU if there is one."),
]


@app.command()
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Output folder.")] = Path("runs/demo"),
    device: Device = None,
) -> None:
    """Run a small whole study on generated rooms. Downloads nothing."""
    from depthtrials.study.recipe import DEMO

    run(DEMO, out, device=device)


@app.command()
def init(
    recipe: Annotated[str, typer.Argument(metavar="RECIPE", help="fast or paper.")],
    file: Annotated[Path, typer.Argument(metavar="[FILE]")] = Path("study.toml"),
) -> None:
    """Write a commented study file to start from."""
    from depthtrials.study.recipe import write_template

    write_template(recipe, file)
    print(f"Wrote {file}. Correct its paths, then: depthtrials run {shlex.quote(str(file))}")


@app.command()
def run(
    study: Annotated[Path, typer.Argument(metavar="STUDY.toml")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: runs/NAME beside the study file.")
    ] = None,
    storage: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="postgresql://USER@HOST/DATABASE. Default: DEPTHTRIALS_STORAGE or DIR/study.db.",
        ),
    ] = None,
    workers: Annotated[int, typer.Option(metavar="N", help="0 only registers the study.")] = 1,
    device: Device = None,
) -> None:
    """Search, retrain, test and report. The same command resumes."""
    from depthtrials.cli import display
    from depthtrials.study.folder import parse_url, without_password

    if storage and without_password(url := parse_url(storage)) != url:
        raise InputError(
            "Other users can read a password on the command line. "
            "Put the URL in DEPTHTRIALS_STORAGE, or the password in PGPASSWORD or ~/.pgpass."
        )
    with display.progress() as progress:
        results = depthtrials.run(
            study, out, storage=storage, workers=workers, device=device, progress=progress
        )
    display.show_results(results, results.folder / "report")


@app.command()
def status(folder: StudyFolder) -> None:
    """Show progress per loss, failures and the time left."""
    from depthtrials.cli import display
    from depthtrials.study.folder import Folder
    from depthtrials.study.status import read_status
    from depthtrials.study.storage import Storage

    with Storage(Folder.open(folder)) as storage:
        display.show_status(read_status(storage))


@app.command()
def report(folder: StudyFolder) -> None:
    """Write the report from what is stored, also for an unfinished study."""
    from depthtrials.cli import display

    results = depthtrials.load(folder)
    results.write(folder / "report")
    display.show_results(results, results.folder / "report")


def _names(meaning: str) -> Any:
    return typer.Option(metavar="NAME", help=f"{meaning} Can be repeated.")


@app.command()
def compare(
    files: Annotated[list[Path], typer.Argument(metavar="FILE.csv...")],
    baseline: Annotated[str, typer.Option(metavar="NAME", help="The loss to compare with.")],
    metric: Annotated[list[str] | None, _names("Compare only this metric.")] = None,
    search_luck: Annotated[
        Path | None, typer.Option(metavar="FILE", help="As a study's search_luck.csv.")
    ] = None,
    higher_is_better: Annotated[list[str] | None, _names("A metric of your own.")] = None,
    lower_is_better: Annotated[list[str] | None, _names("A metric of your own.")] = None,
    margin: Annotated[
        float, typer.Option(help="Share of the baseline's mean that counts as equivalent.")
    ] = 0.02,
    level: Annotated[float, typer.Option(help="The adjusted p that counts as real.")] = 0.05,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the report here.")] = None,
) -> None:
    """Report on anyone's scores.

    The columns are loss, seed, image, any metrics and, if known, group; or, for published
    summaries, loss, metric, mean, sd and seeds. Both may have condition and test_set.
    """
    from depthtrials.cli import display

    depthtrials.compare(
        files,
        baseline,
        metric,
        search_luck,
        higher_is_better=higher_is_better,
        lower_is_better=lower_is_better,
        margin=margin,
        level=level,
        out=out,
        show=lambda results: display.show_results(results, out),
    )


def main() -> None:
    # As Ctrl-C does, so that a scheduler's stop also gives the running slot back.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="depthtrials")
    except InputError as error:
        _stop(error, 2)
    except (UnfinishedError, OSError) as error:
        _stop(error, 1)
    except SystemExit as exit:
        if exit.code == 128 + signal.SIGINT:
            _stop("Interrupted. The same command resumes.", 1)
        raise


def _stop(message: object, status: int) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)
