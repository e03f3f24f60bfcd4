"""The HTTP client explains a failure that has no message, and a timeout that is no number."""

import httpx2 as httpx
import pytest

from support.command import run
from vdrfreeze.errors import Unavailable
from vdrfreeze.progress import Reporter
from vdrfreeze.workspace.sources import web


def test_an_error_with_no_message_is_named_by_its_class(monkeypatch, hub):
    def time_out(*arguments, **options):
        raise httpx.ReadTimeout("")

    monkeypatch.setattr(httpx.Client, "get", time_out)
    monkeypatch.setattr(web, "RETRY_WAITS", (0,))
    with pytest.raises(Unavailable) as raised:
        web.Web(Reporter()).get(hub.url, {})
    assert raised.value.problem == f"cannot fetch {hub.url}: ReadTimeout"


@pytest.mark.parametrize("value", ["soon", "0", "-5", "nan", "inf"])
def test_a_timeout_that_is_no_positive_number_is_bad_input(monkeypatch, value):
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", value)
    assert f"HF_HUB_DOWNLOAD_TIMEOUT is {value!r}" in run("fetch", "omnidocbench", code=2).err
