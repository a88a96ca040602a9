import pytest

from tests.deploy.cluster import start


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with start(tmp_path_factory.mktemp("cluster")) as started:
        yield started
