"""Samples of one fact in every format. An emoji precedes both mentions, to test offsets."""

import json

import pytest

from al_loop.exceptions import InvalidInputError
from al_loop.formats.reading import read_pairs

TEXT = "😀 Ada King lives in New York ."
MARKED_TEXT = "😀 << Ada King >> lives in [[ New York ]] ."
TOKENS = TEXT.split()
FACT = ("Ada King", "New York", ("residence",))


def make_native_record(**overrides):
    spans = {"head": {"start": 2, "end": 10}, "tail": {"start": 20, "end": 28}}
    return {"text": TEXT, **spans, "relation": "residence", **overrides}


def make_fewrel_row(tokens=TOKENS, head=(1, 2), tail=(5, 6)):
    return {"tokens": tokens, "h": ["ada", "Q1", [head]], "t": ["nyc", "Q2", [tail]]}


def make_label_studio_task(text=TEXT, head=(2, 10), tail=(20, 28), cancelled=False, **link):
    def make_region(name, bounds, mention):
        value = {"start": bounds[0], "end": bounds[1], "text": mention, "labels": ["X"]}
        return {"id": name, "type": "labels", "value": value}

    result = [
        {"type": "relation", "from_id": "a", "to_id": "b", "labels": ["residence"], **link},
        make_region("a", head, "Ada King"),
        make_region("b", tail, "New York"),
        {"type": "choices", "value": {"choices": ["fine"]}},
    ]
    return {
        "data": {"source": "a long remark that is not the text that was marked", "body": text},
        "annotations": [{"was_cancelled": cancelled, "result": result}],
    }


def make_prodigy_record(answer="accept"):
    head, tail = {"start": 2, "end": 10}, {"start": 20, "end": 28}
    return {
        "text": TEXT,
        "spans": [head | {"text": "Ada King", "label": "PER"}, tail],
        "relations": [{"head_span": head, "child_span": tail, "label": "residence"}],
        "answer": answer,
    }


def make_doccano_record(head=(2, 10), tail=(20, 28)):
    return {
        "text": TEXT,
        "entities": [
            {"id": 7, "start_offset": head[0], "end_offset": head[1], "label": "PER"},
            {"id": 3, "start_offset": tail[0], "end_offset": tail[1], "label": "LOC"},
        ],
        "relations": [{"from_id": 7, "to_id": 3, "type": "residence"}],
    }


OPENNRE = {"token": TOKENS, "h": {"pos": [1, 3]}, "t": {"pos": [5, 7]}, "relation": "residence"}
TACRED = {"token": TOKENS, "relation": "residence", "id": "e1", "subj_type": "PERSON"}
TACRED |= {"subj_start": 1, "subj_end": 2, "obj_start": 5, "obj_end": 6}
SPERT = {
    "tokens": TOKENS,
    "entities": [{"type": "Loc", "start": 5, "end": 7}, {"type": "Peop", "start": 1, "end": 3}],
    "relations": [{"type": "residence", "head": 1, "tail": 0}],
}
RECORDS = {
    "native": make_native_record(),
    "fewrel": {"residence": [make_fewrel_row()]},
    "opennre": OPENNRE,
    "opennre text": {
        "text": TEXT,
        "h": {"pos": [2, 10], "name": "Ada King"},
        "t": {"pos": [20, 28]},
        "relation": "residence",
    },
    "tacred": [TACRED],
    "spert": [SPERT],
    "label studio": [make_label_studio_task()],
    "prodigy": make_prodigy_record(),
    "doccano": make_doccano_record(),
    "dygie": {"sentences": [TOKENS], "relations": [[[1, 2, 5, 6, "residence"]]]},
    "crossre": {
        "sentence": TOKENS,
        "ner": [[1, 2, "person"], [5, 6, "location"]],
        "relations": [[1, 2, 5, 6, "residence", "", False, False]],
    },
    "triple list": [{"text": TEXT, "triple_list": [["Ada King", "residence", "New York"]]}],
    "spo list": {
        "text": TEXT,
        "spo_list": [{"subject": "Ada King", "predicate": "residence", "object": "New York"}],
    },
    "markers": {"text": MARKED_TEXT, "label": "residence", "metadata": ["note"]},
    "table rows": [{"Text": TEXT, "Head": "Ada King", "Tail": "New York", "Label": "residence"}],
}
FILES = {
    **{name: json.dumps(record) for name, record in RECORDS.items()},
    **{f"{name}, indented": json.dumps(record, indent=2) for name, record in RECORDS.items()},
    "python literals": repr(OPENNRE),
    "csv": f"text,head,tail,relation\n{TEXT},Ada King,New York,residence\n",
    "marker table": f"Pairs\n\nLabel;Sentence\nresidence;{MARKED_TEXT}\n",
    "pubtator": (
        f"1|t|{TEXT}\n1|a|More.\n1\t2\t10\tAda King\tPER\tP1\n1\t20\t28\tNew York\tLOC\tL1\n"
        "1\tresidence\tP1\tL1\n"
    ),
    "semeval": '1\t"😀 <e1>Ada King</e1> lives in <e2>New York</e2> ."\nresidence(e1,e2)\n',
}


def read_facts(path):
    return [(pair.head_text, pair.tail_text, pair.relations) for pair in read_pairs(path)]


def get_error_message(path, read_file=read_pairs):
    """Return the error from reading `path`, asserting that it is one line and names the file."""
    with pytest.raises(InvalidInputError) as exception_info:
        list(read_file(path))
    message = str(exception_info.value)
    assert path.name in message
    assert "\n" not in message
    return message
