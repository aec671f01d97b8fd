import pytest

from tests.web.browser import perfetto_ui
from tests.web.serving import Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by the tests of the xdist group `web`."""
    store = tmp_path_factory.mktemp("web") / "store.sqlite"
    with perfetto_ui() as perfetto:
        server = Server(store, "--jobs", 2, "--memory-limit", "768 MiB", perfetto=perfetto)
        yield server
        server.stop()
