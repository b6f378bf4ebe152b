import os
import shutil
import socket
import socketserver
from contextlib import contextmanager, suppress
from select import select
from threading import Thread

import dask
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


@contextmanager
def proxy(port, prefix):
    """The port of a server that passes on what is asked under `prefix`, without that, like JupyterHub."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as server, suppress(ConnectionError):
                while data := (sender := select([self.request, server], [], [])[0][0]).recv(2**16):
                    if sender is server:
                        self.request.sendall(data)
                    elif data.startswith(b"GET ") and not data.startswith(b"GET " + prefix):
                        self.request.sendall(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
                    else:
                        server.sendall(data.replace(b"GET " + prefix, b"GET "))

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        Thread(target=relay.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield relay.server_address[1]
        finally:
            relay.shutdown()


def test_the_link_leads_through_a_proxy_to_a_page_that_follows_the_fit(labelled, capsys):
    seen = []

    def look(progress):
        """The fit waits here until the page, which is loaded only once, has caught up with it."""
        if progress.passes in (3, 8) and progress.passes not in seen:
            if not seen:
                browser.get(capsys.readouterr().err.split("This fit: ")[1].split()[0])
            WebDriverWait(browser, 60, 0.1).until(
                lambda _: browser.execute_script(PAGE)[0] == progress.passes
            )
            seen.append(progress.passes)

    with (
        open_browser() as browser,
        LocalCluster(n_workers=1, processes=False, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
        proxy(cluster.scheduler.http_server.port, b"/user/me/proxy") as port,
        dask.config.set({"distributed.dashboard.link": f"http://127.0.0.1:{port}/user/me/proxy/status"}),
    ):
        dtucker.fit(
            labelled.rename("<img src=x>"), client=client, callback=look, progress=True, max_passes=12
        )
        assert seen == [3, 8]
        assert "&lt;img src=x&gt;" in browser.execute_script(PAGE)[1]
