import gc
import os
import shutil
import signal

import pytest

pytest_plugins = ["tests.servers"]

REAL_PARTS = {"browser", "mariadb", "mysql", "postgres", "postgresql", "postgres+s3", "redis", "s3", "s3_bucket"}
SLOW_TESTS = (
    # These start processes.
    "tests/cli/",
    "tests/deliveries/test_commands.py",
    "tests/operations/",
    "tests/pages/",
    "tests/released/",
    "tests/test_docs.py::test_examples_run",
    # These run a whole pipeline or check for each of many cases.
    "tests/connectors/test_sinks.py",
    "tests/connectors/test_watermarks.py",
    "tests/deliveries/test_mappings.py",
    "tests/engine/test_no_payloads.py",
    "tests/engine/test_values.py",
    "tests/portal/",
    "tests/sql/test_arithmetic.py",
)


def pytest_configure():
    gc.set_threshold(100_000)  # As `etl` does: with so many libraries loaded, each collection is slow.
    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    os.environ.pop("DAGSTER_HOME", None)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job and its children ignore it.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test asks for a real part as a fixture, or by naming it in a parameter."""
    for item in items:
        params = item.callspec.params.values() if hasattr(item, "callspec") else ()
        asked_for = {*item.fixturenames, *(param for param in params if isinstance(param, str))}
        if asked_for & REAL_PARTS or item.nodeid.startswith(SLOW_TESTS):
            item.add_marker(pytest.mark.slow)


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
