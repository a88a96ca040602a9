import codecs

import httpx
import pytest

from tests.support.rig import Rig

API = "/api/v1/processes"


@pytest.fixture(scope="module")
def sidecar():
    with Rig(simulated=False) as rig:
        yield rig.sidecar()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "LOCALHOST:8080"}, 200),
        ({"Host": "[::1]:8080", "Origin": "http://[::1]:8080", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "localhost.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_with_no_token_only_local_clients_and_pages(sidecar, headers, status):
    assert sidecar.http.get(API, headers=headers).status_code == status
    assert sidecar.http.get("/metrics", headers=headers).status_code == 200


def test_another_address_is_refused_whatever_it_claims(sidecar):
    with httpx.Client(transport=httpx.HTTPTransport(local_address="127.0.0.6"), base_url=sidecar.url) as meshed:
        assert meshed.get(API, headers={"X-Forwarded-For": "127.0.0.1"}).status_code == 403
        assert meshed.get("/healthz").status_code == meshed.get("/metrics").status_code == 200


@pytest.mark.parametrize("content", [codecs.BOM_UTF8 + b" s3cret\r\n", "s3cret\n".encode("utf-16")])
def test_with_a_token_everyone_needs_it(rig, content):
    (rig.root / "token").write_bytes(content)
    sidecar = rig.sidecar("--token-file", rig.root / "token")
    for header, status in {
        "": 401,
        "Bearer": 401,
        "Bearer s3cre": 401,
        "Basic s3cret": 401,
        "bearer  s3cret": 200,
    }.items():
        assert sidecar.http.get(API, headers={"Authorization": header, "Host": "pod.example"}).status_code == status
    assert sidecar.http.get(API, headers={"Authorization": b"Bearer \xff"}).status_code == 401
    assert sidecar.http.get("/metrics").status_code == sidecar.http.get("/healthz").status_code == 200
