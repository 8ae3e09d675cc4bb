import al_loop


def test_known_pairs_label_the_pool_only_with_repair(compare, corpus):
    pool = [*corpus["pool"], *corpus["known"][:3]]
    result = compare(pool=pool, rounds=0, control=False, grid={"repair": [True, False]})
    directories = [result.folder / name for name in result.trials["folder"]]
    assert [al_loop.status(directory).labels for directory in directories] == [3, 0]
