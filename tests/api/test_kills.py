from benchmarks.kills import BUDGET_USD, measure_kill_recovery


def test_killed_run_loses_no_labels_and_repeats_no_requests(tmp_path, tiny_encoder):
    result = measure_kill_recovery(tmp_path, tiny_encoder, kills=3, rounds=2)
    assert result["kills"] >= 1
    assert (result["state"], result["integrity"]) == ("finished", "ok")
    assert result["labels"] > 40
    assert result["labels lost or changed"] == result["stored answers requested again"] == 0
    assert result["server's bill"] - 1e-9 <= result["ledger"] <= BUDGET_USD
