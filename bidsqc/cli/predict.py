"""Verdicts for any table of metrics."""

import argparse
import logging
from pathlib import Path

from bidsqc.cli.train import add_table_arguments
from bidsqc.core.errors import UsageError

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_table_arguments(parser)
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE.tsv", help="where to write the verdicts"
    )
    parser.add_argument(
        "--model", type=Path, metavar="DIR", help="a model from `bidsqc train` (default: shipped)"
    )


def run(args: argparse.Namespace) -> int:
    from bidsqc.io.tables import write_tsv
    from bidsqc.learn.metric_table import read_metric_table
    from bidsqc.learn.prediction import predict

    if args.out.resolve() == args.table.resolve():
        raise UsageError("--out is the table itself, which would be lost. Name another file.")
    result = predict(read_metric_table(args.table, args.table_kind), args.model)
    write_tsv(args.out, result)
    counts = ", ".join(f"{count} {name}" for name, count in sorted(result["verdict"].value_counts().items()))
    logger.info("%s. The verdicts are in %s", counts, args.out)
    for caveat in result["caveat"].dropna().unique() if "caveat" in result else ():
        logger.warning("Mind this of the model: %s.", caveat.rstrip("."))
    return 0
