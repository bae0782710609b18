import random
from urllib.parse import quote

import pytest

from shoal.actors.agent.mcp.reads import is_within


@pytest.mark.parametrize(
    ("grant", "uri", "is_granted"),
    [
        ("file:///pub/", "file:///pub/a%20b/c..d.txt", True),
        ("file:///pub", "file:///pub/a", True),
        ("file:///pub", "file:///public", False),
        ("file:///pub*", "file:///public", True),
        ("https://a.test", "https://a.test@b.test/", False),
        ("file://", "file:///etc/hosts", True),
        ("*", "any://thing", True),
        ("file:///pub/", "file:///other", False),
        ("file:///pub/", "file:///pub//etc/hosts", False),
        ("file:///pub/", "file:///pub/.\t./a", False),
        ("file:///pub/", "file:///pub/%c0%ae%c0%ae/a", False),
        ("file:///pub/", "file:///pub/\uff0e\uff0e/a", False),
        ("file:///pub/", "file:///pub/..;/a", False),
        ("docs://get?path=pub/", "docs://get?path=pub/a&path=../b", False),
    ],
)
def test_a_uri_is_granted_only_under_its_prefix(grant, uri, is_granted):
    assert is_within(uri, grant) is is_granted


def test_no_encoding_of_a_parent_folder_is_granted():
    chance = random.Random(7)
    for _ in range(500):
        path = chance.choice(["../x", "a/../../x", "..\\x", "a\\..\\..", ".."])
        for _ in range(chance.randrange(7)):
            path = "".join(
                f"%{ord(it):02x}" if chance.random() < 0.4 else chance.choice([it, quote(it)])
                for it in path
            )
        assert not is_within(f"file:///pub/{path}", "file:///pub/"), path
