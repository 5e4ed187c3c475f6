from decimal import Decimal
from types import SimpleNamespace

import pytest
from axe_playwright_python.async_playwright import Axe
from playwright.async_api import expect

from casework import TokenScope
from casework.console import rendering
from casework.demo import history
from casework.http import asgi

from support import PATIENCE, chromium, reaches
from support.pages import addresses, furnished_app

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]
expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
async def demo(tmp_path_factory, browser):
    app = await furnished_app(tmp_path_factory.mktemp("demo"))
    async with (
        app,
        app.worker(),
        chromium.serving(asgi(app)) as url,
    ):
        yield SimpleNamespace(app=app, url=url, browser=browser, pages=await addresses(app))


@pytest.fixture
async def visit(demo):
    """Opens a window for a person. Nothing in it may break the content security policy."""
    windows, complaints = [], []

    async def open_window(actor, **options):
        windows.append(page := await demo.browser.new_page(**options))
        page.on("console", lambda said: "Security Policy" in said.text and complaints.append(said))
        page.on("request", lambda sent: sent.url.startswith(demo.url) or complaints.append(sent))
        page.on("dialog", complaints.append)
        token = await demo.app.tokens.create(actor, scopes=TokenScope)
        await chromium.log_in(page, demo.url, token.secret)
        return page

    yield open_window
    for page in windows:
        await page.close()
    assert complaints == []


#: Each kind of element on the page, by its tag, class and type, and those of its parent.
PARTS = """[...document.querySelectorAll("body *")].map(it => [it.parentElement, it].map(
    each => [each.tagName, each.getAttribute("class"), each.type].join()).join(" > "))"""


async def audit(page):
    """axe comes from its package, and finds nothing serious in the dark or in the light."""
    await page.evaluate(Axe().axe_script)
    for scheme, only in [("dark", {}), ("light", {"runOnly": ["color-contrast"]})]:
        await page.emulate_media(color_scheme=scheme)
        found = await page.evaluate("only => axe.run(only).then(it => it.violations)", only)
        serious = [each for each in found if each["impact"] in ("serious", "critical")]
        assert [(each["id"], each["nodes"][0]["html"]) for each in serious] == [], page.url


async def tab_to(page, text):
    for _ in range(80):
        await page.keyboard.press("Tab")
        if text in await page.evaluate("document.querySelector(':focus')?.textContent ?? ''"):
            return
    pytest.fail(f"the keyboard cannot reach {text}")


async def test_every_page_fits_a_phone_in_the_dark_and_is_accessible_in_either_light(
    demo, visit, monkeypatch
):
    templates, drawn = rendering._templates, set()
    load = templates._load_template
    monkeypatch.setattr(
        templates, "_load_template", lambda name, given: drawn.add(name) or load(name, given)
    )
    await demo.app.tasks.open("W" * 300, proposal={"W" * 200: "W" * 200}, priority="urgent")
    page = await visit(
        history.APPROVER, viewport={"width": 340, "height": 700}, color_scheme="dark"
    )
    await expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 25)")
    home, audited = f"{demo.url}/console", set()

    async def check():
        """axe is slow, so it skips a page that has only parts which it has seen."""
        await page.evaluate("document.querySelectorAll('details').forEach(it => it.open = true)")
        assert await page.evaluate("document.documentElement.scrollWidth") <= 340, page.url
        if not (parts := {*await page.evaluate(PARTS), *drawn}) <= audited:
            audited.update(parts)
            await audit(page)

    async def press(name):
        async with page.expect_navigation():
            await page.get_by_role("button", name=name).click()
        await check()

    for path in [*demo.pages.values(), "/nowhere", "/runs?status=failed"]:
        assert (await page.goto(home + path)).ok == (path != "/nowhere"), path
        await check()
    await press("Retry…")  # which is refused, since nothing is ticked
    await page.goto(f"{home}/runs?workflow=sell")
    await page.get_by_label("Take all that match").check()
    await press("Repair…")
    await page.get_by_role("radio", name="give up").check()
    await page.get_by_label("How do you know?").fill("The till says so")
    await press("Repair 1 run")
    await press("Log out")
    assert set(templates.list_templates()) <= audited


async def test_the_clerk_is_refused_and_a_second_person_amends_and_approves_by_keyboard(
    demo, visit
):
    run = await demo.app.runs.find(key="INV-2035")
    [task] = await demo.app.tasks.list(run=run.id)
    bob = await visit(history.CLERK)
    await expect(bob.get_by_text(task.summary)).to_have_count(0)
    await bob.goto(f"{demo.url}/console/tasks/{task.id}")
    await expect(bob.get_by_text("This needs a second person")).to_be_visible()
    await expect(bob.get_by_role("button", name="Approve")).to_have_count(0)
    csrf = await bob.locator("[name=csrf]").first.input_value()
    refusal = await bob.request.post(bob.url, form={"csrf": csrf, "action": "approve"})
    assert (refusal.status, "bob is excluded" in await refusal.text()) == (403, True)

    alice = await visit(history.APPROVER)
    await tab_to(alice, task.summary)
    await alice.keyboard.press("Enter")
    await alice.wait_for_url(bob.url)
    await tab_to(alice, "Amend the proposal first")
    for key in ["Enter", "Tab", "Tab", "Tab", *"27000.50", "Enter"]:  # the last must not approve
        await alice.keyboard.press(key)
    await tab_to(alice, "Deny")
    await alice.keyboard.press("Shift+Tab")
    assert (await demo.app.tasks.get(task.id)).decision is None
    await alice.keyboard.press("Enter")
    await expect(alice.get_by_text("27,400.00 → 27,000.50")).to_be_visible()
    await audit(alice)
    await tab_to(alice, "Approve as amended")
    await alice.keyboard.press("Enter")
    await expect(alice.get_by_role("status")).to_have_text("Approved, as amended.")
    await reaches(demo.app, run, "completed")
    [payment] = [
        each for each in await demo.app.runs.history(run.id) if each.name == "send_payment"
    ]
    assert payment.arguments["payment"]["amount"] == Decimal("27000.50")


async def test_an_operator_repairs_a_run(demo, visit):
    page = await visit(history.APPROVER)
    await page.get_by_role("link", name="Meridian Energy").first.click()
    await expect(page.get_by_text("4,215.60").first).to_be_visible()
    await page.get_by_role("radio", name="It happened").check()
    await page.get_by_role("textbox", name="Result").fill("R-77")
    await page.get_by_label("How do you know?").fill("It is on the statement")
    await page.get_by_role("button", name="Repair").click()
    await expect(page.get_by_role("status")).to_have_text("Repaired.")
    run = await reaches(demo.app, await demo.app.runs.find(key="INV-2038"), "completed")
    assert await demo.app.runs.result(run.id) == "R-77"


async def test_a_memory_is_erased_with_what_was_derived_from_it(demo, visit):
    page = await visit(history.APPROVER)
    await page.get_by_role("link", name="Memory").click()
    await page.get_by_label("Subject").fill(history.SUBJECT)
    await page.get_by_role("button", name="Look up").click()
    await page.locator(".picture").get_by_role("link", name="Works night shifts").click()
    await page.get_by_role("link", name="Erase…").click()
    for told in ["4 memories.", "1 memory."]:
        await expect(page.get_by_text(told)).to_be_visible()
        await page.get_by_role("switch", name="what was derived").click()
    await expect(page.get_by_text("4 memories.")).to_be_visible()
    await page.get_by_role("button", name="Erase for good").click()
    await expect(page.get_by_role("heading", name="Receipt")).to_be_visible()
    assert await demo.app.memory.ids(history.SUBJECT) == ["address", "channel"]


async def test_markup_is_text_and_an_untouched_proposal_comes_back_unchanged(demo, visit):
    markup = "<img src=x onerror=alert(1)>"
    proposal = {markup: f"\n{markup}\r\n", "odd": " \t\0\u2028\ufeff\ud800 ", "long": "x" * 300}
    task = await demo.app.tasks.open(markup, proposal=proposal)
    page = await visit(history.APPROVER)
    await page.goto(f"{demo.url}/console/tasks/{task.id}")
    await expect(page.get_by_role("heading", level=1)).to_contain_text(markup)
    await page.get_by_role("button", name="Approve").click()
    await expect(page.get_by_role("status")).to_have_text("Approved.")
    await page.goto(f"{demo.url}/console/runs?status={markup}")
    await expect(page.get_by_role("alert")).to_contain_text(markup)
    await expect(page.locator("main img")).to_have_count(0)
