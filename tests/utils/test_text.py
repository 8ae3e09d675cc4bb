import pytest

from al_loop.utils.text import format_usd


@pytest.mark.parametrize(
    ("usd", "expected"),
    [
        (0, "$0.00"),
        (1e-17, "$0.00"),
        (0.00001, "$0.00001"),
        (0.012345, "$0.0123"),
        (0.05, "$0.05"),
        (0.09999, "$0.10"),
        (2, "$2.00"),
        (1234.561, "$1,234.56"),
    ],
)
def test_format_usd_keeps_small_amounts_significant(usd, expected):
    assert format_usd(usd) == expected
