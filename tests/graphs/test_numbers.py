import random
from decimal import Decimal

import pytest

from casework.graphs.cel_process import ExpressionError, evaluate

from support.graphs import edge, failure, graph

pytestmark = pytest.mark.anyio

BILL = {"net": Decimal("1.10"), "tax": Decimal("2.20"), "rate": 0.14, "count": 3, "none": None}


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "value.count * 2.5": 7.5,
        "value.rate * 100 > 13": True,
        "value.count / 2.0 + 1": 2.5,
        "1 - 0.5": 0.5,
        "size([1, 2]) * 1.5 > 2": True,
        "value.count / 2": 1,
        "value.count * 2": 6,
    }.items(),
)
def test_whole_numbers_and_fractions_mix(text, expected):
    assert repr(evaluate(text, {"value": {"count": 3, "rate": 0.14}})) == repr(expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "value.net + value.tax": Decimal("3.30"),
        "value.count * value.net - 1": Decimal("2.30"),
        "value.net * (1.0 + value.rate)": Decimal("1.2540"),
        "-value.net / 4": Decimal("-0.275"),
        "value.net / 3 * 3 == value.net": True,
        "value.net + value.tax == 3.3 && 3.3 == value.net + value.tax": True,
        "value.net != 1.1 || value.net == null || value.net == '1.10'": False,
        "value.net in [1.1] && 2.2 in [value.tax] && 'net' in value && !(1 in [value.net])": True,
        "{'a': [value.net]} == {'a': [1.1]}": True,
        "value.net > 1 && value.net < 1.2 && 2 <= value.tax && value.tax >= value.net": True,
        "[round(value.net / 3, 2), round(-0.125, 2)]": [Decimal("0.37"), Decimal("-0.13")],
        "decimal('0.10') + decimal(value.rate)": Decimal("0.24"),
        "[int(value.tax), double(value.tax), string(value.tax)]": [2, 2.2, "2.20"],
        "[value.rate, 0.5, string(2.0), '1.5 type(']": [0.14, 0.5, "2", "1.5 type("],
        "type(value.net) == double && type((value.count)) == int": True,
        "value.count > 2 ? value.net : value.tax": Decimal("1.10"),
    }.items(),
)
def test_a_decimal_stays_exact(text, expected):
    assert repr(evaluate(text, {"value": BILL})) == repr(expected)


@pytest.mark.parametrize(
    ("text", "words"),
    {
        "value.net / 3": "digits without end: use round",
        "value.net / 0": "divide by zero",
        "decimal('1,5')": "no number",
        "decimal('1e999') * decimal('1e999')": "more than 1,000 digits",
        "round(value.net, 1000000000)": "at most 100 places",
        "value.net + value": "a map where a number is needed",
    }.items(),
)
def test_what_has_no_exact_answer_is_an_error(text, words):
    with pytest.raises(ExpressionError, match=words):
        evaluate(text, {"value": BILL})


def test_random_sums_of_money_agree_with_python():
    chance = random.Random(1)
    for _ in range(300):
        a, b = (Decimal(chance.randrange(-(10**17), 10**17)).scaleb(-2) for _ in "ab")
        rate, count = chance.randrange(100) / 100, chance.randrange(1000)
        value = {"a": a, "b": b, "rate": rate, "count": count}
        result = evaluate("value.a * value.count - value.b * (1 + value.rate)", {"value": value})
        assert type(result) is Decimal
        assert result == a * count - b * (1 + Decimal(str(rate)))


async def test_a_condition_takes_an_amount_however_it_was_typed(app, bank):
    nodes = {"size": {"branch": "value * 2.0 > 100.0"}, "large": "echo"}
    await app.graphs.deploy(graph(nodes, edge("size>large", when=True, transform="value * 2")))
    for amount in (120, 120.5, Decimal("120.50"), Decimal("50.00000000000000000001")):
        result = await (await app.start("g", amount)).result()
        assert (result, type(result)) == (amount * 2, type(amount))
    assert "no way that was taken" in await failure(await app.start("g", Decimal("50.00")))


async def test_decimals_stay_exact_in_a_journaled_expression(rebuilt, bank):
    doubled = edge("a>b", transform="value.filter(n, n != 0.1).map(n, n * 3)")
    amounts = [Decimal("0.10"), Decimal("1.10")]
    result = await bank.result(graph({"a": "echo", "b": "echo"}, doubled), amounts)
    assert repr(result) == "[Decimal('3.30')]"
