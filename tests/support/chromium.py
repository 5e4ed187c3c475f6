"""Headless Chromium on the demo's console, served from this process."""

import asyncio
import shutil
import socket
from contextlib import asynccontextmanager

import uvicorn
from playwright.async_api import async_playwright

from support import until

PROGRAM = shutil.which("chromium") or shutil.which("chromium-browser")
# Playwright itself turns off background networking, updates and syncing.
FLAGS = ["--disable-gpu", "--disable-quic"]


@asynccontextmanager
async def serving(api):
    """Yields the address of the ASGI app, on a free port of the loopback interface."""
    server = uvicorn.Server(uvicorn.Config(api, log_level="warning", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        # asyncio does so only for sockets of its own making. Each answer would take 40 ms more.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        running = asyncio.create_task(server.serve([listener]))
        try:
            await until(lambda: server.started or running.done())
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await running


@asynccontextmanager
async def launched():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=PROGRAM, args=FLAGS)
        try:
            yield browser
        finally:
            await browser.close()


async def log_in(page, address, secret):
    await page.goto(address)
    await page.get_by_label("Token").fill(secret)
    await page.keyboard.press("Enter")
    await page.get_by_role("heading", name="Overview").wait_for()
    await page.wait_for_load_state()
