"""Uses the console as a browser without scripts would: it reads pages and sends their forms."""

from dataclasses import dataclass, field
from html.parser import HTMLParser

import httpx
from fastapi import FastAPI

from casework import Actor, TokenScope, console

from support import PATIENCE


@dataclass
class Form:
    address: str
    fields: dict = field(default_factory=dict)
    actions: list = field(default_factory=list)
    #: What the first button of each action sends.
    buttons: dict = field(default_factory=dict)


class Page(HTMLParser):
    def __init__(self, response):
        super().__init__()
        self.response, self.status = response, response.status_code
        self.elements, self.forms, self._words, self._textarea = [], [], [], None
        self.feed(response.text)
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        self.elements.append((tag, given))
        self._words.append(" " if tag in ("dd", "p", "text") else "")
        if tag == "form":
            self.forms.append(Form(given["action"]))
        elif tag == "button" and given.get("name") == "action":
            action = given["value"].partition(":")[0]
            self.forms[-1].actions.append(action)
            self.forms[-1].buttons.setdefault(action, given["value"])
        elif tag == "textarea":
            self._textarea = given["name"]
        elif tag == "input" and (
            given.get("type") not in ("radio", "checkbox") or "checked" in given
        ):
            self.forms[-1].fields[given["name"]] = given.get("value", "")

    def handle_data(self, data):
        self._words.append(data)
        if self._textarea:
            self.forms[-1].fields[self._textarea] = data.removeprefix("\n").replace("\n", "\r\n")
            self._textarea = None

    def all(self, tag, having=""):
        """The attributes of each such element whose class holds the word."""
        found = [given for name, given in self.elements if name == tag]
        return [each for each in found if not having or having in each.get("class", "").split()]

    @property
    def links(self):
        return [each["href"] for each in self.all("a")]

    @property
    def actions(self):
        return [action for form in self.forms for action in form.actions]

    @property
    def log_out(self):
        return next(form for form in self.forms if form.address.endswith("/logout"))

    def form(self, action, number=0):
        return [form for form in self.forms if action in form.actions][number]


class Browser:
    def __init__(self, api, home="/console", origin="http://testserver"):
        """Without an `api`, it goes to `origin` over the network."""
        # A server could close a connection that was kept just as it is used again.
        limits = httpx.Limits(max_keepalive_connections=0)
        transport = httpx.ASGITransport(api) if api else httpx.AsyncHTTPTransport(limits=limits)
        self.client = httpx.AsyncClient(
            transport=transport, base_url=origin, follow_redirects=True, timeout=PATIENCE
        )
        self.home = home

    async def open(self, path, **query):
        address = path if path.startswith(self.home) else self.home + path
        return Page(await self.client.get(address, params=query or None))

    async def post(self, address, fields):
        return Page(await self.client.post(address, data=fields))

    async def press(self, page, action, number=0, /, **typed):
        form = page.form(action, number)
        return await self.post(
            form.address, {**form.fields, **typed, "action": form.buttons[action]}
        )

    async def confirm(self, page, **typed):
        """Approves with an amendment, which asks once more."""
        return await self.press(await self.press(page, "approve", **typed), "approve")

    async def log_in(self, secret, path="/"):
        [form] = (await self.open(path)).forms
        return await self.post(form.address, {**form.fields, "token": secret})

    async def forge(self, path, action, **fields):
        """Sends what no button offers, as a rightful user could."""
        csrf = (await self.open("/tasks")).log_out.fields["csrf"]
        return await self.post(self.home + path, {"csrf": csrf, "action": action, **fields})


def console_of(app):
    api = FastAPI()
    console.mount(api, app, None, 10**15)  # a login outlasts the tests' idle days
    return api


async def logged_in(api, app, name="alice", roles=("finance",), **options):
    browser = Browser(api)
    browser.token = await app.tokens.create(Actor(name, roles), **{"scopes": TokenScope, **options})
    assert (await browser.log_in(browser.token.secret)).status == 200
    return browser


def add_payments(app):
    """`settle` leaves each payment in doubt, unless its invoice is "fine"."""

    @app.effect
    async def pay(invoice: str, amount: int) -> str:
        if invoice != "fine":
            raise ConnectionError(f"no answer about {invoice}")
        return "R-1"

    @app.workflow
    async def settle(ctx, invoice: str) -> str:
        return await pay(invoice, 900)

    return pay, settle
