import pytest

from shoal.actors.spec.failure import ShoalError
from shoal.actors.spec.templates import evaluate, render

SCOPE = {"text": "{{ 1 }}", "input": {"items": ["a", "b"], "n": 3, "by": {"x": 1, "y": None}}}


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{{ text }} {{ input.by }}\n", '{{ 1 }} {"x":1,"y":null}\n'),
        ("{% for it in input.items %}{{ loop.revindex ~ it }}{% else %}none{% endfor %}", "2a1b"),
        ("{% for it in [] %}{{ it }}{% else %}none{% endfor %}", "none"),
        ("{{ input.items | map('upper') | join(', ') }} {{ '-'.join(input.items) }}", "A, B a-b"),
        ("{{ '=' * input.n }}{{ 2 ** input.n + 1 }}{{ 'a' | center(3) }}", "===9 a "),
        ("{% macro m(x) %}<{{ x | replace('a', 'b') }}>{% endmacro %}{{ m('aa') }}", "<bb>"),
    ],
)
def test_a_template_gives_text(template, text):
    assert render(template, SCOPE) == text


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("{{ input.n > 2 }}", True),
        ("range(input.n)", [0, 1, 2]),
        ("input.by.keys()", ["x", "y"]),
        ("input.by.items()", [["x", 1], ["y", None]]),
        ("input.items | reject('eq', 'a')", ["b"]),
        ("input.items | batch(1)", [["a"], ["b"]]),
    ],
)
def test_an_expression_keeps_its_type(expression, value):
    assert evaluate(expression, SCOPE) == value


@pytest.mark.parametrize("use", ["{{ input.gone }}", "{% for it in input.gone %}{% endfor %}"])
def test_the_cause_of_an_error_outlasts_a_long_template(use):
    with pytest.raises(ShoalError, match="no attribute 'gone'"):
        render("words " * 2000 + use, SCOPE)
