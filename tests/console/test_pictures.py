import random
from datetime import UTC, datetime, timedelta
from itertools import combinations

from casework.console import pictures
from casework.console.pictures import Arrow, Box
from casework.console.timescale import Timescale

from support import until

GRAPH = """
name: refund
nodes:
  large: {branch: "value > 100"}
  sign_off: {approval: {roles: [finance]}, title: Sign it off}
  wave_through: {task: pay}
edges:
  - {from: large, to: sign_off, when: true}
  - {from: large, to: wave_through, when: false}
"""


async def test_a_graph_is_drawn_and_a_run_colours_it(app, alice):
    assert "No graphs yet" in (await alice.open("/graphs")).text

    @app.step
    async def pay(amount: int) -> int:
        return amount

    await app.graphs.deploy(GRAPH, by="bob")
    assert "/console/graphs?name=refund" in (await alice.open("/graphs")).links
    page = await alice.open("/graphs", name="refund")
    assert [len(page.all("g", "plain")), len(page.all("path", "arrow"))] == [3, 2]
    async with app.worker():
        run = await app.start("refund", 900)
        await until(app.tasks.list)
    page = await alice.open(f"/runs/{run.id}")
    assert [len(page.all("g", tone)) for tone in ("good", "wait", "faint")] == [1, 1, 1]
    assert "Sign it off Waiting · approval" in page.text
    assert "Input 900" in page.text


async def test_a_graph_too_large_to_draw_is_listed(app, alice):
    nodes = {f"gate{n}": {"approval": {}} for n in range(pictures.MOST_BOXES + 1)}
    await app.graphs.deploy({"name": "wide", "nodes": nodes})
    page = await alice.open("/graphs", name="wide")
    assert ("too large to draw" in page.text, page.all("svg")) == (True, [])
    assert len(page.all("li", "undated")) > pictures.MOST_BOXES


def test_boxes_never_overlap_or_leave_the_picture_and_arrows_point_down():
    for seed in range(40):
        chance = random.Random(seed)
        keys = list(range(chance.randint(1, 25)))
        arrows = [Arrow(*pair) for pair in combinations(keys, 2) if chance.random() < 0.15]
        loops = [Arrow(keys[-1], keys[0], back=True)]
        chance.shuffle(keys)
        picture = pictures.draw([Box(key, "", "") for key in keys], arrows + loops)
        places = {box.key: (x, y) for box, x, y in picture.boxes}
        for x, y in places.values():
            assert 0 <= x <= picture.width - pictures.WIDTH, seed
            assert 0 <= y <= picture.height - pictures.HEIGHT, seed
        for (x, y), (other_x, other_y) in combinations(places.values(), 2):
            assert abs(x - other_x) > pictures.WIDTH or abs(y - other_y) > pictures.HEIGHT, seed
        assert all(places[arrow.source][1] < places[arrow.target][1] for arrow in arrows), seed


def test_every_span_has_a_scale_on_which_an_instant_still_shows():
    start = datetime(2030, 1, 1, tzinfo=UTC)
    for seconds in [-1, 0, *(7**power / 1000 for power in range(17))]:
        end = start + timedelta(seconds=seconds)
        scale = Timescale([(start, end)])
        left, width = scale.bar(end, end)
        assert 0 <= left < left + width <= 100
        assert all(0 <= place < 100 for place, _ in scale.ticks)


def test_a_scale_counts_overlaps_once_and_leaves_out_the_gaps():
    def at(second):
        return datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=second)

    stretches = [(at(100), at(106)), (at(0), at(3)), (at(1), at(2)), (at(2), at(4))]
    scale = Timescale(stretches)
    assert [scale.bar(*each) for each in stretches] == [(40, 60), (0, 30), (10, 10), (20, 20)]
    assert scale.bar(at(50), at(103)) == (40, 30)
