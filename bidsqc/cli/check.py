"""Tell at once whether to keep or repeat a scan: NIfTI or MGH files, or DICOM folders."""

import argparse
import contextlib
import logging
import math
from pathlib import Path
from typing import TYPE_CHECKING

from bidsqc.cli import levels, values
from bidsqc.core.errors import InputError, OutputError, Stopped, UsageError
from bidsqc.pipelines import all_suffixes

if TYPE_CHECKING:
    from bidsqc.check.checking import Checker, Result
    from bidsqc.check.reporting import Reporter

logger = logging.getLogger(__name__)

SETTLE_SECONDS = 4.0
PATIENCE_SECONDS = 30.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="*", type=Path, metavar="PATH", help="image files, or folders of DICOM or image files"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="write each scan's page and JSON here")
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    parser.add_argument(
        "--suffix",
        metavar="CONTRAST",
        help=f"one of {', '.join(all_suffixes())}; default: from the name, the metadata or the image",
    )
    parser.add_argument(
        "--nprocs", type=values.positive_integer, metavar="N", help="threads; default: up to 4"
    )

    watching = parser.add_argument_group("at the scanner")
    watching.add_argument(
        "--watch",
        type=Path,
        metavar="DIR",
        help="check each series that arrives in this folder, until Ctrl-C",
    )
    for name, default, meaning in (
        ("--settle", SETTLE_SECONDS, "a series is complete after this long without a new file"),
        ("--patience", PATIENCE_SECONDS, "or after this long, if slices seem to be missing"),
    ):
        text = f"{meaning}; default: {default:g}"
        watching.add_argument(name, type=_seconds, default=default, metavar="SECONDS", help=text)

    levels.add_method(parser.add_argument_group("how they are measured and judged"))
    parser.set_defaults(use_plugin=None)  # the scans are measured in this process
    gate = parser.add_argument_group("quality gate")
    gate.add_argument(
        "--fail-on",
        choices=("exclude", "review"),
        help="exit with 3 if a scan has this verdict or a worse one, or has failed",
    )
    gate.add_argument("--junit", type=Path, metavar="FILE", help="write JUnit XML, one case for each scan")
    gate.add_argument("--summary", type=Path, metavar="FILE", help="write Markdown for a pull request")


def run(args: argparse.Namespace) -> int:
    from bidsqc.cli.settings import existing_path, measurement_from
    from bidsqc.core.resources import MOST_USEFUL_THREADS, available_cpus, cap_threads, import_without
    from bidsqc.core.settings import Gate

    if bool(args.paths) == bool(args.watch):
        raise UsageError("Give either the files and folders to check, or --watch DIR.")
    if args.watch and not args.watch.is_dir():
        raise InputError(f"--watch takes a folder that exists, and {args.watch} is none.")
    if missing := [path for path in args.paths if not (path.exists() or path.is_symlink())]:
        raise InputError(f"{missing[0]} does not exist.")
    suffixes = {each.casefold(): each for each in all_suffixes(args.profile)}
    if args.suffix and args.suffix.casefold() not in suffixes:
        raise UsageError(f"--suffix takes {', '.join(suffixes.values())} under the {args.profile} profile.")
    if args.out:
        _prepare_output(args.out)
    cap_threads(args.nprocs or min(available_cpus(), MOST_USEFUL_THREADS))
    import_without("nibabel", "pydicom")  # only a DICOM file needs it

    from bidsqc.check.checking import Checker
    from bidsqc.check.reporting import Reporter

    checker = Checker(
        args.profile,
        measurement_from(args),
        model=existing_path(args.model, "The model"),
        masks_dir=existing_path(args.masks, "The folder of masks"),
        suffix=args.suffix and suffixes[args.suffix.casefold()],
        with_panels=bool(args.out),
    )
    reporter = Reporter(Gate(args.fail_on, args.junit, args.summary), args.out, args.json)
    return _watch(args, checker, reporter) if args.watch else _check(args.paths, checker, reporter)


def _check(paths: list[Path], checker: "Checker", reporter: "Reporter") -> int:
    from bidsqc.check.sources import Finder

    finder = Finder(paths)
    sources = finder.look()
    if finder.unreadable:
        logger.warning("%d files or folders are damaged or cannot be opened.", finder.unreadable)
    unused = finder.empty
    # By number, since an export's folder may be named after the patient.
    if empty := [str(number) for number, path in enumerate(paths, 1) if path.absolute() in unused]:
        which = f"path {', '.join(empty)} of {len(paths)}" if len(paths) > 1 else "that path"
        raise InputError(f"There is no NIfTI, MGH or DICOM image in {which}.")
    for source in sources:
        for result in checker.check(source):
            reporter.report(result)
    return reporter.exit_code(finder.unreadable)


def _watch(args: argparse.Namespace, checker: "Checker", reporter: "Reporter") -> int:
    from bidsqc.check.sources import Finder
    from bidsqc.check.watching import Watcher

    def report(result: "Result") -> None:
        reporter.report(result)
        reporter.write_gate_reports()

    finder = Finder([args.watch])
    with contextlib.suppress(Stopped):
        if not finder.look():
            checker.warm_up()
        logger.info("Watching for scans. Press Ctrl-C to stop.")
        Watcher(finder, checker, report, args.settle, args.patience).run()
    return reporter.exit_code(finder.unreadable) if args.fail_on else 0


def _prepare_output(out_dir: Path) -> None:
    from bidsqc.bids.derivatives import DESCRIPTION

    if (out_dir / DESCRIPTION).exists():  # a study's pages have the same names
        raise OutputError(f"{out_dir} holds a dataset or a study's results. Choose another folder for --out.")
    try:
        out_dir.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(f"Cannot make {out_dir}: {error.strerror}.") from error


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds, such as 4 or 2.5")
