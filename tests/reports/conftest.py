import os
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)  # a busy machine is slow, not wrong


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        no_other_hosts = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=chromium, args=[no_other_hosts])


@pytest.fixture
def problems():
    """Console errors and outside requests. A test that expects one takes it off the list."""
    found = []
    yield found
    assert found == []


@pytest.fixture
def visit(browser, problems):
    """Opens a path or a link in a browser profile of its own."""
    contexts = []

    def check(request):
        url = urlsplit(request.url)
        if url.scheme not in ("file", "data", "blob") and url.hostname != "127.0.0.1":
            problems.append(f"outside request: {request.url}")

    def open_page(address, **options):
        contexts.append(browser.new_context(**{"viewport": {"width": 1366, "height": 768}} | options))
        page = contexts[-1].new_page()
        page.on("request", check)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.goto(address if isinstance(address, str) else address.as_uri())
        return page

    yield open_page
    for context in contexts:
        context.close()


@pytest.fixture
def start_server():
    """Runs `bidsqc rate` in a process of its own. Returns the process and the link that it printed.

    Its browser is `echo`, so the next line of its output is what a browser would be told to open.
    """
    processes = []

    def start(out_dir, *options):
        main = "import sys; from bidsqc.cli.main import main; sys.exit(main())"
        command = [sys.executable, "-c", main, "rate", str(out_dir), *options]
        environment = os.environ | {"BROWSER": "echo"}
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment))
        return processes[-1], processes[-1].stdout.readline().strip()

    yield start
    for process in processes:
        process.kill()
        process.communicate()
