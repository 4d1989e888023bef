"""One kept-alive connection, as kube-scheduler has."""

import http.client
from urllib.parse import urlsplit


class Client:
    def __init__(self, url):
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=600)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._connection.close()

    def call(self, path, body=None):
        self._connection.request(
            "GET" if body is None else "POST", path, body, {"Content-Type": "application/json"}
        )
        response = self._connection.getresponse()
        content = response.read()
        assert response.status == 200, content
        return content


def answers(url, path):
    """Whether anything answers at all; `path` need not exist."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=5)
    try:
        connection.request("GET", path)
        return connection.getresponse().status != 503
    except OSError:
        return False
    finally:
        connection.close()
