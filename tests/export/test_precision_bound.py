import re
from random import Random

import pytest

import al_loop
from al_loop import UserError
from al_loop.data.labels import Prediction, StoredLabel
from al_loop.data.relation import DirectedRelation
from al_loop.evaluation.precision_bound import Judge, compute_lower_bound, find_precision_bound
from al_loop.run_store.snapshot import RunSnapshot
from al_loop.utils.sampling import draw_sample
from tests.support.run_factories import make_pair

SIZE = 1000
PREDICTIONS = [(make_pair(f"A{n}", f"B{n}"), "friend", (n + 1) / SIZE) for n in range(SIZE)]
ORDER = draw_sample(SIZE, SIZE, 0)


def test_lower_bound_matches_clopper_pearson_and_is_exact_for_census():
    assert compute_lower_bound([True] * 90 + [None] * 100_000) == pytest.approx(
        0.01 ** (1 / 90), abs=1e-4
    )
    assert compute_lower_bound([True] * 9 + [False]) == 0.9
    assert compute_lower_bound([None, True, True]) == 0


def test_bound_holds_at_confidence_level():
    bound_count = violation_count = 0
    for seed in range(40):
        random = Random(seed)
        predicted = {row: Prediction(DirectedRelation(1), random.random()) for row in range(SIZE)}
        truth = {row: random.random() < 0.55 + 0.45 * c for row, (_, c) in predicted.items()}
        sample = draw_sample(SIZE, 300, seed)
        labels = {
            row: StoredLabel(DirectedRelation(int(truth[row])), "person", "Kim") for row in sample
        }
        try:
            bound = find_precision_bound(
                RunSnapshot(0, seed, None, [], predicted, labels, set(), set()), 0.8
            )
        except UserError:
            continue
        retained = [truth[row] for row in predicted if predicted[row].confidence >= bound.threshold]
        bound_count += 1
        violation_count += sum(retained) / len(retained) < bound.bound
    assert bound_count >= 20
    assert violation_count <= 2


def test_min_precision_selects_lowest_supported_threshold(create_run, run_command):
    sample = {index: "friend" if index >= 400 else "no_relation" for index in ORDER[:300]}
    confident = [index for index in ORDER[300:] if index >= 900]
    uncertain = [index for index in ORDER[300:] if index <= 300]
    selected_labels = {confident[0]: "friend", confident[1]: "rival", uncertain[0]: "friend"}
    run = create_run(
        PREDICTIONS,
        oracle=sample | selected_labels,
        person={uncertain[1]: "rival"},
        sample_size=300,
    )
    with pytest.raises(UserError, match=r"judged by a person yet.*judge=.oracle"):
        al_loop.graph(run, min_precision=0.95)
    edges = al_loop.graph(run, min_precision=0.95, judge="oracle")
    retained = {int(name[1:]) for name in edges["head"]}
    assert retained >= {*range(405, SIZE), uncertain[1]} - {confident[1]}
    assert not retained & {*range(395), confident[1]} - {uncertain[1]}
    message = run_command("export", run, "--min-precision", "0.95", "--judge", "oracle")[2]
    assert "agreement" in message
    assert not re.search("right|correct|accura", message)
    assert re.search(r"95% confidence, at least 9[5-9]\.\d% .* 0\.401 .* judged by llm", message)


@pytest.mark.parametrize(
    ("labelled", "options"),
    [
        (ORDER[500:], {}),
        (ORDER[:500], {"sample_size": 500, "folds": 1}),
        (ORDER[:500], {"sample_size": 500, "tune": True}),
        (ORDER[:500], {"sample_size": 500, "known": [PREDICTIONS[i][0] for i in ORDER[:500]]}),
        (
            ORDER[:500],
            {"sample_size": 500, "known": [PREDICTIONS[i][0].swap_entities() for i in ORDER[:500]]},
        ),
        (ORDER[:500], {"sample_size": 500, "author": "--pool"}),
    ],
)
def test_bound_ignores_selected_and_training_labels(create_run, labelled, options):
    run = create_run(PREDICTIONS, oracle=dict.fromkeys(labelled, "friend"), **options)
    with pytest.raises(UserError, match="No random edge has been judged"):
        al_loop.graph(run, min_precision=0.5, judge="oracle")


def test_required_review_count_is_minimal_and_sufficient(create_run):
    run = create_run(PREDICTIONS, oracle={ORDER[0]: "rival", ORDER[-1]: "friend"}, sample_size=1)
    with pytest.raises(UserError) as error_info:
        al_loop.graph(run, min_precision=0.95)
    count, threshold = re.search(
        r"`audit=(\d+)` `min_confidence=([\d.]+)`", str(error_info.value)
    ).groups()
    audit_pairs = al_loop.labels(run, audit=int(count), min_confidence=float(threshold))
    audit_pairs["relation"] = "friend"
    al_loop.import_labels(run, audit_pairs[:-1], reviewer="Kim")
    with pytest.raises(UserError, match="at least 1 more reviews"):
        al_loop.graph(run, min_precision=0.95)
    al_loop.import_labels(run, audit_pairs, reviewer="Kim")
    edges = al_loop.graph(run, min_precision=0.95)
    assert len(edges) >= SIZE // 5
    assert set(edges["labelled_by"]) == {"person", "model"}


def test_tied_votes_count_as_incorrect():
    predicted = dict.fromkeys(range(SIZE), Prediction(DirectedRelation(1), 0.9))
    labels = dict.fromkeys(ORDER[50:200], StoredLabel(DirectedRelation(1), "oracle", "llm"))
    bound = find_precision_bound(
        RunSnapshot(0, 0, None, [], predicted, labels, set(ORDER[:50]), set()), 0.5, Judge.ORACLE
    )
    assert (bound.correct_count, bound.sample_size) == (150, 200)


def test_unreachable_precision_raises_error(create_run):
    run = create_run(PREDICTIONS, person=dict.fromkeys(range(0, SIZE, 5), "no_relation"))
    with pytest.raises(UserError, match="More reviews will not change that"):
        al_loop.graph(run, min_precision=0.95)
