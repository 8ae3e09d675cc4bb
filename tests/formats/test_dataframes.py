import pandas as pd
import pytest

from al_loop.exceptions import InvalidInputError
from al_loop.formats.dataframes import convert_frame_to_pairs, convert_pairs_to_frame
from al_loop.formats.reading import read_pairs
from tests.support.format_samples import make_native_record

COLUMN_VALUES = {
    "Sentence": ["Ada saw Ada in Oslo", None, "Acme opened in 1998"],
    "head": ["Ada", None, "Acme"],
    "tail": ["Oslo", None, 1998],
    "head_start": [8, None, None],
    "relation": [None, None, "inception"],
}


def test_frame_matches_csv_file(write_file):
    frame = pd.DataFrame(COLUMN_VALUES)
    pairs = convert_frame_to_pairs(frame)
    assert pairs == list(read_pairs(write_file(frame.to_csv(index=False))))
    assert [(pair.head.start, pair.relations) for pair in pairs] == [(8, ()), (0, ("inception",))]


def test_frame_accepts_native_span_objects(write_file):
    path = write_file(make_native_record(), make_native_record(relation=None, id="a", offset=4))
    assert convert_frame_to_pairs(pd.read_json(path, lines=True)) == list(read_pairs(path))


def test_frame_error_names_row_index():
    frame = pd.DataFrame(COLUMN_VALUES | {"head": ["Ada", None, "Bolt"]}, index=list("xyz"))
    with pytest.raises(InvalidInputError, match="the pool, row z: the head 'Bolt'"):
        convert_frame_to_pairs(frame, name="the pool")
    errors = []
    assert len(convert_frame_to_pairs(frame, on_error=errors.append)) == len(errors) == 1


def test_frame_error_lists_columns():
    with pytest.raises(InvalidInputError, match="has 'text, head'"):
        convert_frame_to_pairs(pd.DataFrame(columns=["text", "head"]))


def test_empty_frame_round_trips():
    assert convert_frame_to_pairs(convert_pairs_to_frame([])) == []
