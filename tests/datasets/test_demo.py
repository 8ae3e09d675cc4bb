from al_loop.datasets.demo import load_demo_corpus
from al_loop.datasets.splits import split_train_test


def test_demo_corpus_separates_known_and_new_relations():
    known, pool, test = load_demo_corpus()
    known_relations, pool_relations, test_relations = (
        {pair.relations for pair in pairs} for pairs in (known, pool, test)
    )
    assert (len(known), len(pool), len(test)) == (150, 306, 54)
    assert (len(known_relations), len(pool_relations)) == (10, 8)
    assert test_relations == pool_relations
    assert not known_relations & pool_relations
    assert len({pair.text for pair in known + pool + test}) == 510


def test_split_depends_only_on_seed():
    known = load_demo_corpus()[0]
    assert (
        split_train_test(known, 0.2, seed=1)
        == split_train_test(known, 0.2, seed=1)
        != split_train_test(known, 0.2, 2)
    )
