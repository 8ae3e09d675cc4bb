import numpy as np
import pytest
import skfuzzy
import torch
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from al_loop.exceptions import UserError
from al_loop.model.clustering import fuzzy_cmeans


def make_points(dimensions, spread):
    points, gold = make_blobs(600, dimensions, centers=5, cluster_std=spread, random_state=0)
    return torch.tensor(points, dtype=torch.float32), gold


@pytest.mark.parametrize("fuzziness", [1.3, 2.0])
def test_each_restart_matches_scikit_fuzzy(fuzziness, device):
    points, _ = make_points(8, 4)
    points = points.to(device)
    starts = points[:15].view(3, 5, 8)
    fitted = fuzzy_cmeans.fit_centres(points, starts, fuzziness, tolerance=1e-6, max_iterations=300)
    for start, centres in zip(starts, fitted, strict=True):
        initial = (
            fuzzy_cmeans.compute_memberships(points, start, fuzziness).T.double().cpu().numpy()
        )
        expected_centres, expected, *_, coefficient = skfuzzy.cmeans(
            points.T.cpu().numpy(), 5, fuzziness, 1e-8, 300, init=initial
        )
        partition = fuzzy_cmeans.Partition(
            fuzzy_cmeans.compute_memberships(points, centres, fuzziness), fuzziness
        )
        np.testing.assert_allclose(centres.cpu(), expected_centres, atol=5e-3)
        np.testing.assert_allclose(partition.memberships.cpu(), expected.T, atol=2e-3)
        assert partition.coefficient == pytest.approx(coefficient, abs=1e-4)


def test_restarts_improve_partition_coefficient():
    points, _ = make_points(8, 1)
    single = [
        fuzzy_cmeans.fit_partition(points, 5, 1.3, 1, np.random.default_rng(seed))
        for seed in range(12)
    ]
    best = fuzzy_cmeans.fit_partition(points, 5, 1.3, 30, np.random.default_rng(0))
    assert best.coefficient == pytest.approx(max(p.coefficient for p in single), abs=1e-3)
    assert best.coefficient > min(p.coefficient for p in single) + 0.01


def test_collapse_is_detected_and_repaired(device):
    points, gold = make_points(256, 12)
    points = points.to(device)
    centres = fuzzy_cmeans.fit_centres(points, points[None, :5], 2.0)[0]
    assert fuzzy_cmeans.Partition(
        fuzzy_cmeans.compute_memberships(points, centres, 2.0), 2.0
    ).is_collapsed

    partition = fuzzy_cmeans.fit_partition(points, 5, 2.0, 30, np.random.default_rng(0))
    assert partition.fuzziness < 2.0
    assert adjusted_rand_score(gold, partition.memberships.argmax(dim=1).cpu()) > 0.9


def test_partial_collapse_is_detected(device):
    spreads = [1, 1, 1, 12, 12, 12]
    points, gold = make_blobs([100] * 6, 256, cluster_std=spreads, random_state=0)
    points = torch.tensor(points, dtype=torch.float32, device=device)
    means = torch.stack([points[gold == blob].mean(dim=0) for blob in range(6)])
    merged_memberships = fuzzy_cmeans.compute_memberships(points, means[[0, 1, 2, 3, 3, 5]], 1.3)
    assert fuzzy_cmeans.Partition(merged_memberships, 1.3).coefficient > 0.6
    assert fuzzy_cmeans.Partition(merged_memberships, 1.3).is_collapsed
    assert not fuzzy_cmeans.Partition(
        fuzzy_cmeans.compute_memberships(points, means, 1.3), 1.3
    ).is_collapsed


def test_identical_points_raise():
    with pytest.raises(UserError, match="too alike"):
        fuzzy_cmeans.fit_partition(torch.ones(20, 4), 3, 1.3, 2, np.random.default_rng(0))


def test_align_clusters_restores_column_order(device):
    previous = torch.randn(200, 6, generator=torch.Generator().manual_seed(0)).softmax(1).to(device)
    assert torch.equal(
        fuzzy_cmeans.align_clusters(previous[:, [2, 0, 1, 5, 3, 4]], previous), previous
    )
