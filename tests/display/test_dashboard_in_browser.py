import os
import shutil

import pytest
from distributed import Client, LocalCluster
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

import dtucker
from tests.conftest import LOOPBACK

QUIET = (
    "--disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"
)
PAGE = """
const page = window.Bokeh?.documents?.[0];
const points = page?.get_model_by_name("points");
return points ? [points.data["pass"].length, page.get_model_by_name("status").text] : [0, ""];
"""


def open_browser():
    program, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("Chromium and chromedriver are not on the PATH.")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in ("--headless", "--disable-gpu", *QUIET.split(), *["--no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


def test_the_dashboard_page_follows_a_fit(labelled):
    seen = []

    def look(progress):
        """The fit waits here until the page, which is loaded only once, has caught up with it."""
        if progress.passes in (3, 8) and progress.passes not in seen:
            if not seen:
                browser.get(client.dashboard_link.replace("status", "dtucker"))
            WebDriverWait(browser, 60, 0.1).until(
                lambda _: browser.execute_script(PAGE)[0] == progress.passes
            )
            seen.append(progress.passes)

    with (
        open_browser() as browser,
        LocalCluster(n_workers=1, processes=False, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        dtucker.fit(labelled.rename("<img src=x>"), client=client, callback=look, max_passes=12)
        assert seen == [3, 8]
        assert "&lt;img src=x&gt;" in browser.execute_script(PAGE)[1]
