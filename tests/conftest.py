import os
import shutil
import signal

import pytest

pytest_plugins = ["tests.servers"]


def pytest_configure():
    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    os.environ.pop("DAGSTER_HOME", None)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job and its children ignore it.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI has every real part, so a test that skips there has failed."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        yield browser
        browser.close()
