"""The BIDS App's arguments, checked once and turned into Settings."""

import argparse
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bidsqc.bids.filters import read_filter_file
from bidsqc.cli.rating_options import rating_options
from bidsqc.core.errors import InputError, UsageError
from bidsqc.core.resources import available_cpus, available_memory_gb, cap_threads
from bidsqc.core.settings import Gate, MeasurementSettings, Resources, Selection, Settings
from bidsqc.pipelines import DEFAULT_PROFILE, all_suffixes, load_pipeline, suffixes_of

logger = logging.getLogger(__name__)

GIGABYTES_PER_WORKER = 1.0  # the least; each scan's own need is planned from its header
LOCAL_PLUGINS = ("MultiProc", "LegacyMultiProc", "Linear")


def limit_resources(args: argparse.Namespace) -> Resources:
    """Share out the CPUs and memory. This comes first, as libraries size their thread pools on import."""
    plugin, plugin_args = _read_plugin(args.use_plugin) if args.use_plugin else (None, {})
    cpus, memory_gb = args.nprocs or available_cpus(), args.mem_gb or available_memory_gb()
    if plugin in LOCAL_PLUGINS:
        # bidsqc's own workers do the same job, and survive a kill.
        cpus = args.nprocs or (1 if plugin == "Linear" else plugin_args.get("n_procs") or cpus)
        if not isinstance(cpus, int) or cpus < 1:
            raise UsageError("n_procs in the plugin file must be a whole number from 1 up.")
        plugin, plugin_args = None, {}
    threads = min(args.omp_nthreads or 1, cpus)
    cap_threads(threads)
    work_dir = args.work_dir or (Path("work") if plugin else None)  # a cluster's nodes share no /tmp
    workers = max(1, min(cpus // threads, int(memory_gb / GIGABYTES_PER_WORKER)))
    to_share = None if plugin or args.omp_nthreads else cpus
    return Resources(workers, memory_gb, _resolved(work_dir), plugin, plugin_args, to_share)


def settings_from(args: argparse.Namespace, resources: Resources) -> Settings:
    measuring = "participant" in args.levels
    if "group" not in args.levels and (args.fail_on or args.junit or args.summary):
        raise UsageError("--fail-on, --junit and --summary need the group level: add `group`.")
    if args.fail_on and args.dry_run:
        raise UsageError("--dry-run checks nothing, so it cannot pass --fail-on. Give one of them.")
    if "group" in args.levels and measuring and resources.detached:
        raise UsageError(f"{resources.plugin} does not wait for its jobs: run `group` when they have ended.")
    if "group" in args.levels and args.shard:
        raise UsageError("--shard is for the participant level: run `group` once, after all shards.")
    if args.limit and not measuring:
        raise UsageError("--limit grades the scans as they are measured: add `participant`.")
    if args.prune and "group" not in args.levels:
        raise UsageError("--prune needs the group level: add `group`.")
    measurable = {suffix.lower() for suffix in all_suffixes(args.profile)}
    for suffix in _labels(args.modalities):
        if measuring and suffix.lower() not in measurable:
            logger.warning("-m %s selects nothing that the %s profile measures.", suffix, args.profile)
    if measuring or args.fail_on:
        existing_path(args.bids_dir, "The dataset")
    if args.masks and args.masks.is_file():
        raise UsageError(f"--masks takes a folder, and {args.masks} is a file.")
    acknowledged = existing_path(args.acknowledged, "The file of acknowledged scans")
    return Settings(
        args.bids_dir.resolve(),
        args.out_dir.resolve(),
        args.profile,
        _selection(args),
        measurement_from(args) if measuring else MeasurementSettings(),
        resources,
        existing_path(args.masks, "The folder of masks"),
        existing_path(args.model, "The model"),
        Gate(
            args.fail_on,
            _resolved(args.junit),
            _resolved(args.summary),
            acknowledged,
            args.gate_by,
            measuring,
        ),
        args.write_graph,
        args.dry_run,
        args.prune,
        rating_options(args),
        tuple(args.compare_by or ()),
    )


def _selection(args: argparse.Namespace) -> Selection:
    return Selection(
        _labels(args.participant_label, "sub-"),
        _labels(args.session_id, "ses-"),
        _labels(args.run_id, "run-"),
        _labels(args.modalities),
        read_filter_file(args.bids_filter_file) if args.bids_filter_file else {},
        args.shard,
        _labels(args.task_id, "task-"),
    )


def measurement_from(args: argparse.Namespace) -> MeasurementSettings:
    if args.profile != DEFAULT_PROFILE and (args.template or args.motion_model):
        raise UsageError(f"--template and --motion-model belong to the {DEFAULT_PROFILE} profile.")
    if args.device == "cuda" and not args.use_plugin:  # a login node need not have the GPU
        from bidsqc.core.device import torch_device

        torch_device("cuda")
    template = None
    if args.template:
        from bidsqc.anat.template import resolve_template

        template = resolve_template(args.template)
    return MeasurementSettings(
        template,
        existing_path(args.motion_model, "The motion model"),
        args.device,
        _limits(args),
        args.fd_thres,
    )


def _limits(args: argparse.Namespace) -> dict[str, tuple[float, ...]]:
    limits = dict(args.limit or ())
    pipelines = [load_pipeline(args.profile, datatype) for datatype in suffixes_of(args.profile) if limits]
    graded = [
        (pipeline, each.name, each.grading)
        for pipeline in pipelines
        for each in pipeline.metrics
        if each.grading
    ]
    for key, marks in limits.items():
        gradings = [
            grading for pipeline, name, grading in graded if name in pipeline.own_limits({key: marks})
        ]
        if not gradings:
            known = ", ".join(sorted({name for _, name, _ in graded}))
            raise UsageError(f"--limit: {key} is not a graded metric. These are: {known}.")
        rising = (usual := gradings[0]).severe > usual.mild
        if list(marks) != sorted(set(marks), reverse=not rising):
            raise UsageError(
                f"--limit: those of {key} must {'rise' if rising else 'fall'} from mild to severe, as the "
                f"defaults do: {usual.mild:g},{usual.moderate:g},{usual.severe:g}."
            )
    return limits


def _read_plugin(path: Path) -> tuple[str, dict[str, Any]]:
    import yaml

    try:
        content = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the plugin file {path}: {error.strerror}.") from error
    except yaml.YAMLError as error:
        raise UsageError(f"The plugin file {path} is not valid YAML: {error}") from error
    if isinstance(content, dict) and isinstance(plugin := content.get("plugin"), str):
        arguments = content.get("plugin_args") or {}
        if isinstance(arguments, dict):
            return plugin, arguments
    raise UsageError(f"The plugin file {path} needs `plugin: NAME`, and may have a mapping `plugin_args`.")


def _labels(typed: Iterable[str] | None, prefix: str = "") -> tuple[str, ...]:
    words = (word for item in typed or () for word in item.replace(",", " ").split())
    labels = tuple(word.rstrip("/").removeprefix(prefix) for word in words)
    if typed and not labels:  # an unset shell variable must not select everything
        raise UsageError("An option that selects scans was given an empty label.")
    return labels


def existing_path(path: Path | None, what: str) -> Path | None:
    if path is not None and not path.exists():
        raise InputError(f"{what} {path} does not exist.")
    return _resolved(path)


def _resolved(path: Path | None) -> Path | None:
    return path.resolve() if path else None
