"""Tests that trial directory names are stable across releases."""

from dataclasses import replace

import pytest

from al_loop.experiments.defaults import DEFAULTS_FILENAME, RELEASED_DEFAULTS, get_current_defaults
from al_loop.model.config import RECIPES
from al_loop.run_store.manifest import MUTABLE_SETTINGS


def test_every_hashed_setting_has_released_default():
    for recipe, defaults in get_current_defaults().items():
        keys = {key for key, value in defaults.items() if value is not None} - MUTABLE_SETTINGS
        assert keys <= RELEASED_DEFAULTS[recipe].keys()


@pytest.mark.parametrize("has_defaults_file", [True, False])
def test_changed_default_renames_only_new_comparisons(
    compare, tmp_path, monkeypatch, has_defaults_file
):
    def change_default(fuzziness):
        monkeypatch.setitem(RECIPES, "default", replace(RECIPES["default"], fuzziness=fuzziness))

    options = {"rounds": 0, "control": False}
    if has_defaults_file:
        change_default(1.2)
    released = {"selection": "confidence", "classifier_decay": 0.02}
    released |= {"int8": False, "known_per_relation": 64}
    released |= {"pool_last_layer": True, "feature_width": 768}
    stored = compare(**options, **({} if has_defaults_file else released))
    if not has_defaults_file:  # Version 0.1.0 wrote none.
        (stored.folder / DEFAULTS_FILENAME).unlink()

    change_default(1.25)
    assert compare(**options).trials.equals(stored.trials)
    new = compare(**options, out=tmp_path / "new")
    assert new.trials["folder"][0] != stored.trials["folder"][0]


def test_directory_name_hashes_pairs_after_filtering(compare, corpus):
    options = {"rounds": 0, "control": False}
    expected = compare(**options).trials["folder"][0]
    pool = [*corpus["pool"], corpus["test"][0].swap_entities()]
    assert compare(**options, pool=pool).trials["folder"][0] == expected
