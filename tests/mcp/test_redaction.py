import json
import random

import pytest

from shoal.actors.agent.redaction import redact

GONE = "[redacted]"
FIELDS = ["ssn", "*_token", "card.number", "contraseña"]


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
        ({"apiToken": "x", "Api-Token": "y"}, {"apiToken": GONE, "Api-Token": GONE}),
        ("**SSN**: 1\nage: 3", '**SSN**: "[redacted]"\nage: 3'),
        ("ssn:\n  - 1\n  - 2\nage: 3", 'ssn:\n  "[redacted]"\nage: 3'),
        ('<a><x:ssn k="v">1</x:ssn><b>2</b></a>', f'<a><x:ssn k="v">{GONE}</x:ssn><b>2</b></a>'),
        ('a,SSN\r\n"x,\ny",1\r\n\nSo, two.', f'a,SSN\r\n"x,\ny",{GONE}\r\n\nSo, two.'),
        ("| ssn | a |\n|---|---|\n| 1 | 2 |", f"| ssn | a |\n|---|---|\n|{GONE}| 2 |"),
        ("a\tssn\nx\ty\t1\n", f"a\tssn\n{GONE}\n"),
        ("ssn\n1\n2\n", f"ssn\n{GONE}"),
        ('a,ssn\n"x,1\ny,2', f"a,ssn\n{GONE}\n"),
        ([["a", "ssn"], [1, 2]], [["a", "ssn"], [1, GONE]]),
        ({"columns": ["ssn"], "rows": [[1]]}, {"columns": ["ssn"], "rows": [[GONE]]}),
        ({"name": "ssn", "value": 1}, {"name": "ssn", "value": GONE}),
        (
            {"note": "Ann (078-05), not 078-051", "by": {"078-05": 1}, "ssn": "078-05"},
            {"note": f"Ann ({GONE}), not 078-051", "by": {f"{GONE} 0": 1}, "ssn": GONE},
        ),
        ('12345 is locked\n{"ssn":12345}', f'{GONE} is locked\n{{"ssn":"{GONE}"}}'),
        ({"ssn": 12, "note": "12 orders"}, {"ssn": GONE, "note": "12 orders"}),
    ],
)
def test_redaction_takes_the_field_and_leaves_the_rest(given, kept):
    assert redact(FIELDS, given) == kept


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
        cleaned = json.dumps(redact(FIELDS, value))
        assert "HUSH" not in cleaned and "Ann" in cleaned, value
