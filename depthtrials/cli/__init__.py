"""The `depthtrials` command. Each command imports what it needs, so that the others stay quick."""

import shlex
import signal
import sys
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

import depthtrials
from depthtrials.cli import models, preparing, workers
from depthtrials.cli.importing import lasting_imports
from depthtrials.cli.options import Device, OutFolder, StorageUrl, StudyFile, StudyFolder
from depthtrials.common.errors import InputError, UnfinishedError, cause_of
from depthtrials.common.signals import interrupt_on_signals

app = typer.Typer(
    help="Which loss should I train my depth network with, and is the difference real?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, a password among them
    rich_markup_mode=None,
)


@app.command()
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Output folder.")] = Path("runs/demo"),
    device: Device = None,
) -> None:
    """Run a small whole study on generated rooms. Downloads nothing."""
    from depthtrials.study.recipe import DEMO

    run(DEMO, out, device=device)


app.command()(preparing.fetch)
app.command()(preparing.init)
app.command()(preparing.check)


@app.command()
def run(
    study: StudyFile,
    out: OutFolder = None,
    storage: StorageUrl = None,
    workers: Annotated[
        int | None,
        typer.Option(metavar="N", help="Default: one per GPU. 0 only registers the study."),
    ] = None,
    device: Device = None,
) -> None:
    """Search, retrain, test and report. The same command resumes."""
    with lasting_imports():
        import depthtrials.study.launch
        from depthtrials.cli import display

    with display.progress() as progress:
        results = depthtrials.run(
            study, out, storage=storage, workers=workers, device=device, progress=progress
        )
    if workers == 0 and results.unfinished:
        folder = shlex.quote(str(results.folder))
        print(f"Registered. Start workers with `depthtrials worker {folder}`, or with `submit`.")
    else:
        display.show_results(results, results.folder / "report")


app.command()(workers.worker)
app.command()(workers.submit)
app.command()(workers.status)
app.command()(workers.dashboard)


@app.command()
def report(folder: StudyFolder, storage: StorageUrl = None) -> None:
    """Write the report from what is stored, also for an unfinished study."""
    from depthtrials.cli import display

    results = depthtrials.load(folder, storage=storage)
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


app.command()(models.evaluate)
app.command()(models.predict)
app.command()(models.export)


def main() -> None:
    interrupt_on_signals()
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="depthtrials")
    except InputError as error:
        _stop(error, 2)
    except UnfinishedError as error:
        _stop(error, 1)
    except (OSError, MemoryError) as error:
        _stop(cause_of(error), 1)
    except SystemExit as exit:
        if exit.code == 128 + signal.SIGINT:
            _stop("Interrupted. The same command resumes.", 1)
        raise


def _stop(message: object, status: int) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)
