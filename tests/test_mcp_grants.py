import json
import random
from urllib.parse import quote

import pytest

from shoal.actors.agent.mcp.forms import response_to
from shoal.actors.agent.mcp.reads import is_within
from shoal.actors.agent.redaction import Redactor
from shoal.actors.spec.failure import ShoalError

REDACTOR = Redactor(["ssn", "*_token", "card.number", "contraseña"])


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ({"a": [{"SSN": {"b": 1}, "c": 2}]}, {"a": [{"SSN": "[redacted]", "c": 2}]}),
        ({"card": {"number": 4}, "ssns": 1}, {"card": {"number": "[redacted]"}, "ssns": 1}),
        ('{"api_token":"x","a":1}', '{"api_token": "[redacted]", "a": 1}'),
        ('{"a":  1.50}', '{"a":  1.50}'),
        ('Found {"ssn": 12, "a": 1}.', 'Found {"ssn": "[redacted]", "a": 1}.'),
        ("bad {'ssn': ['1]', 2], 'a': 1}", """bad {'ssn': "[redacted]", 'a': 1}"""),
        ('cut {"ssn": {"a": "12', 'cut {"ssn": "[redacted]"'),
        ("name: Ann\nssn: 12 34\nage: 3", 'name: Ann\nssn: "[redacted]"\nage: 3'),
        ('see {"contrase\\u00f1a": "x"}', 'see {"contrase\\u00f1a": "[redacted]"}'),
    ],
)
def test_redaction_takes_the_field_and_leaves_the_rest(given, kept):
    assert REDACTOR.value(given) == kept


def test_no_wrapping_lets_a_redacted_field_through():
    chance = random.Random(5)
    wrappings = [
        lambda it: [1, it],
        lambda it: {"a": "b", "inner": it},
        json.dumps,
        repr,
        lambda it: f"It's here: {json.dumps(it, indent=2)}\nDone.",
        lambda it: json.dumps(it)[:-1],
    ]
    for _ in range(2000):
        secret = chance.choice(["HUSH", 'a", HUSH', "a\nHUSH", ["}", "HUSH"], {"a": {"b": "HUSH"}}])
        value = {"name": "Ann", "ssn": secret}
        for wrap in chance.choices(wrappings, k=chance.randrange(5)):
            value = wrap(value)
        cleaned = json.dumps(REDACTOR.value(value))
        assert "HUSH" not in cleaned and "Ann" in cleaned, value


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


def form(**fields):
    properties = {name: {"type": kind} for name, kind in fields.items()}
    return {"message": "?", "schema": {"properties": properties, "required": list(fields)}}


@pytest.mark.parametrize(
    ("request_", "answer", "content"),
    [
        (form(seat="string"), "12", {"seat": "12"}),
        (form(seats="integer"), "12", {"seats": 12}),
        (form(sure="boolean"), "No", {"sure": False}),
        (form(a="string", b="number"), '{"a": "x", "b": 1}', {"a": "x", "b": 1}),
        (form(), "yes", {}),
    ],
)
def test_answers_fill_a_form_as_people_type_them(request_, answer, content):
    assert response_to(request_, answer) == {"action": "accept", "content": content}


@pytest.mark.parametrize(
    ("request_", "answer"),
    [(form(n="integer"), "many"), (form(a="string"), {"a": "x", "b": 1}), (form(), "never")],
)
def test_an_answer_that_does_not_fit_is_refused(request_, answer):
    with pytest.raises(ShoalError):
        response_to(request_, answer)


def test_no_declines_a_confirmation():
    assert response_to(form(), "no") == {"action": "decline"}
