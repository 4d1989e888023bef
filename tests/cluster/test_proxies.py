import pytest

from extender.cluster.proxies import proxy_for
from extender.model.errors import InvalidInputError


@pytest.mark.parametrize(
    ("host", "no_proxy", "direct"),
    [
        ("api.a.test", "", False),
        ("localhost", "", True),
        ("[::1]", "", True),
        ("api.a.test", "b.test, A.test", True),
        ("a.test", "a.test", True),
        ("a.test", ".a.test", False),
        ("api.a.test", "*.a.test", True),
        ("data.test", "a.test", False),
        ("a.test", "a.test:443", True),
        ("a.test:6443", "a.test:443", False),
        ("10.1.2.3", "nonsense/8,10.0.0.0/8", True),
        ("10.1.2.3", "2.3,fd00::/8", False),
        ("[fd00::1]", "fd00::1", True),
        ("[fd00::1]:6443", "[fd00::1]:6443", True),
        ("a.test", "*", True),
    ],
)
def test_no_proxy(host, no_proxy, direct):
    proxy = proxy_for(f"https://{host}", "", {"https_proxy": "proxy.test:3128", "NO_PROXY": no_proxy})
    assert str(proxy) == ("None" if direct else "http://proxy.test:3128")


def test_the_scheme_chooses_the_variable_and_capitals_win():
    variables = {"HTTP_PROXY": "http://upper", "http_proxy": "http://lower", "ALL_PROXY": "http://all"}
    assert proxy_for("https://a.test", "", variables) is None
    assert proxy_for("http://a.test", "", variables).host == "upper"


@pytest.mark.parametrize(
    ("proxy_url", "variable", "message"),
    [
        ("socks5://u:hunter2@p:1080", "", "`proxy-url` names a SOCKS proxy"),
        ("", "socks5h://u:hunter2@p:1080", r"\$HTTPS_PROXY names a SOCKS proxy"),
        ("http://u:hunter2@p:port", "", "`proxy-url` must be a URL"),
    ],
)
def test_a_proxy_that_cannot_be_used_is_named_and_not_quoted(proxy_url, variable, message):
    with pytest.raises(InvalidInputError, match=message) as caught:
        proxy_for("https://a.test", proxy_url, {"HTTPS_PROXY": variable})
    assert "hunter2" not in str(caught.value)
