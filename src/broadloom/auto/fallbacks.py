"""The search over presets under a time limit.

A linear model and then the shortest networks are trained first, so that there is always a sound model in hand.
"""

from dataclasses import replace

import numpy as np

from broadloom.auto.config import FALLBACK, SEARCH, TIME
from broadloom.auto.linear_fallback import LinearFallback
from broadloom.auto.members import MemberRequest
from broadloom.auto.presets import Preset
from broadloom.auto.search import PresetSearch
from broadloom.errors import notice
from broadloom.training.learner import TrainedMembers


def search_within_time_limit(search: PresetSearch) -> TrainedMembers:
    """The search's result, or the linear model if the time limit leaves that the better one."""
    factory = search.factory
    preset = factory.scaled(FALLBACK)
    n_members = len(search.folds) + 1
    if len(search.folds) > 1 and not factory.budget.approve(factory.work([preset] * n_members)):
        search = replace(search, folds=search.folds.only_first())

    linear = _train_linear(search)
    prepared = _with_fallback_networks(search, preset)
    if prepared is None and not search.control.checkpoint.will_replay:
        return _settle_for(linear, search)

    networks = (prepared or search).train()
    search.control.time_limit.fraction_trained = None  # members that were cut short have given way to complete ones
    if factory.budget.has_cut_plan and linear.held_out is not None and networks.held_out is not None:
        loss = search.folds.selection.loss
        if loss(linear.held_out.outputs) < loss(networks.held_out.outputs):
            return _settle_for(linear, search)
    return networks


def _train_linear(search: PresetSearch) -> TrainedMembers:
    folds = search.folds
    model = LinearFallback(search.data, search.factory.fixed_tables)
    trained = TrainedMembers([model.member()], choices={"members": ["1 linear, on screened inputs"]})
    if not folds:
        return trained
    outputs = np.concatenate([model.held_out_outputs(fold, rows) for fold, rows in folds.rows_by_fold.items()])
    held_out_outputs = folds.selection.cross_fitted([outputs], n_picks=1)
    return folds.with_validation(trained, held_out_outputs, folds.selection.temperature(outputs), refitted=True)


def _with_fallback_networks(search: PresetSearch, preset: Preset) -> PresetSearch | None:
    """The search with a trial and a final member to fall back on, or None if time is too short for those.

    They also show the budget how long the rest would take.
    """
    factory = search.factory
    time_limit = search.control.time_limit
    requests = [*search.folds.requests([preset]), MemberRequest(preset)]
    # Members of a single step come first, to time the compilation apart from the training.
    timing_probes = [MemberRequest(replace(preset, steps=1))] * SEARCH.members_at_once
    for stage in (timing_probes, requests):
        needed = factory.budget.seconds_for(factory.work([preset] * len(requests)))
        if needed > TIME.max_squeeze * time_limit.seconds_left:
            time_limit.seconds_lacking = needed
            return None
        results = factory.train(stage, checkpointed=False)
    if time_limit.fraction_trained and time_limit.fraction_trained < TIME.min_fraction_trained:
        return None

    *trial_results, final = results
    trials = search.folds.trials([preset], trial_results) if search.folds else []
    return replace(search, earlier_trials=trials, earlier_finals={preset: [final]} if final.params else {})


def _settle_for(linear: TrainedMembers, search: PresetSearch) -> TrainedMembers:
    notice("The time limit left the networks too little, so this is a linear model. Raise it for a better one.")
    search.control.time_limit.fraction_trained = None
    return linear
