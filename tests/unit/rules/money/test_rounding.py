import itertools
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from nodetide.rules.money.rounding import Rounding

CENT = 10_000


def cents(amounts):
    rounding = Rounding(amounts, 2)
    return round(rounding.total * 100), [round(rounding(one) * 100) for one in amounts]


def test_the_largest_remainders_go_up():
    assert cents([10.2 * CENT, 5.7 * CENT, 3.6 * CENT, 0.5 * CENT]) == (20, [10, 6, 4, 0])


def test_many_fractions_of_a_cent_keep_their_sum_and_make_nothing_of_what_was_free():
    total, rows = cents([CENT, *itertools.repeat(0.5, 40_000), 0.0])
    assert (total, rows[0], rows[-1], Counter(rows)[1]) == (3, 1, 0, 3)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(0, 1e12) | st.integers(0, 9).map(lambda n: n * CENT / 2), max_size=12))
def test_the_rows_add_up_keep_their_order_and_move_by_less_than_a_cent(amounts):
    amounts.sort(reverse=True)
    total, rows = cents(amounts)
    assert sum(rows) == total and abs(total - sum(amounts) / CENT) <= 0.5001
    assert rows == sorted(rows, reverse=True)
    assert all(
        row - 1 < amount / CENT < row + 1 or not amount / CENT
        for row, amount in zip(rows, amounts, strict=True)
    )
