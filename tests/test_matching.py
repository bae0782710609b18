import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shoal.skills import encoder, vectors
from shoal.skills.matching import Matcher

ROUTING = json.loads((Path(__file__).parent / "data/routing.json").read_text(encoding="utf-8"))
TEAM = {
    **ROUTING["agents"],
    "github.createIssue": "",
    "水电": "查询电费和燃气用量，处理停电报修。",
}


def names(matches):
    return [match.name for match in matches]


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("please TRACK my lost parcel", "shipping"),
        ("booking a flight and a hotel", "travel"),
        ("ｓｑｌ ｑｕｅｒｙ", "sql-analyst"),
        ("create an issue on GitHub", "github.createIssue"),
        ("我想查询上个月的电费和燃气", "水电"),
        ("帮我优化SQL query", "sql-analyst"),
    ],
)
def test_words_find_a_description_or_a_name(query, name):
    matcher = Matcher(TEAM, by="words")
    assert names(matcher.rank(query, 1)) == [name]
    assert matcher.clear_match(query) == name


def test_words_are_unsure_of_one_shared_word_or_two_good_candidates():
    matcher = Matcher(TEAM, by="words")
    assert names(matcher.rank("the history of hotels")) == ["travel"]
    assert matcher.clear_match("the history of hotels") is None
    both = "book a flight, then track my parcel"
    assert set(names(matcher.rank(both, 2))) == {"travel", "shipping"}
    assert matcher.clear_match(both) is None


def test_words_force_no_unfit_request():
    matcher = Matcher(ROUTING["agents"], by="words")
    assert [text for text in ROUTING["unfit"] if matcher.clear_match(text)] == []
    assert matcher.rank("what is it about, and how?") == []


@pytest.mark.parametrize("by", ["meaning", "words"])
def test_nothing_matches_nothing(by):
    assert Matcher({}, by).rank("refund") == []
    assert Matcher(TEAM, by).clear_match(" \n") is None


TEXT = st.lists(st.sampled_from(["tax", "taxes", "the", "电费", "é", "\ud83d", "\0", "7"])).map(
    " ".join
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.dictionaries(TEXT, TEXT, max_size=6), TEXT, st.integers(0, 4))
def test_a_ranking_is_the_sorted_head_of_the_whole(candidates, query, limit):
    matcher = Matcher(candidates, by="words")
    whole = matcher.rank(query, len(candidates))
    assert whole == sorted(whole, key=lambda match: -match.score)
    assert matcher.rank(query, limit) == whole[:limit]
    assert matcher.clear_match(query) in [None, *names(whole[:1])]


def test_without_the_hub_words_work_and_meaning_says_why_not(tmp_path):
    program = """
from shoal.skills.matching import Matcher
for by in "words", "meaning":
    print(Matcher({"tax": "Files returns."}, by).clear_match("file my tax return"))
"""
    env = os.environ | {"SHOAL_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    ran = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert ran.stdout == "tax\n"
    assert "SkillError: cannot download" in ran.stderr
    assert "Matching by words needs no model" in ran.stderr


@pytest.fixture
def encoded(tmp_path, monkeypatch):
    """An empty cache beside the real model, and the texts that reach the model."""
    texts = []

    def encode(new):
        texts.extend(new)
        return encoder.encode(new)

    monkeypatch.setattr(vectors, "encode", encode)
    monkeypatch.setattr(vectors, "cache_folder", lambda: tmp_path)
    return texts


@pytest.mark.full
def test_only_a_changed_description_is_encoded_again(encoded):
    team = {"tax": "Files returns.", "travel": "Books flights."}
    first = Matcher(team).rank("订机票")
    assert Matcher(team).rank("订机票") == first
    assert Matcher(team | {"tax": "Advises on VAT."}).rank("增值税")[0].name == "tax"
    assert encoded == ["tax: Files returns.", "travel: Books flights.", "tax: Advises on VAT."]


@pytest.mark.full
def test_a_damaged_cache_changes_no_answer(encoded, tmp_path, caplog):
    team = {"tax": "Files returns.", "travel": "Books flights."}
    first = Matcher(team).rank("订机票")
    [store] = tmp_path.iterdir()
    store.write_bytes(b"damaged" * 1000)
    assert Matcher(team).rank("订机票") == first
    assert "cannot use the vectors" in caplog.text


@pytest.mark.full
def test_a_vector_depends_on_its_own_text_alone():
    texts = ["a red car", "一辆红色的汽车", "a blue sky", "long " * 1000]
    together = encoder.encode(texts)
    assert np.allclose(together, [encoder.encode([text])[0] for text in texts], atol=1e-4)
    assert together[0] @ together[1] > 0.9 > 0.5 > together[0] @ together[2]


@pytest.mark.full
def test_routing_by_meaning_keeps_its_measured_quality():
    """The requests avoid the descriptions' words, and half are in another language."""
    matcher = Matcher(ROUTING["agents"])
    wanted = {request["text"]: request["agent"] for request in ROUTING["requests"]}
    ranked = {text: names(matcher.rank(text, 5)) for text in wanted}
    clear = {text: name for text in wanted if (name := matcher.clear_match(text))}
    assert len(wanted) == 100
    assert sum(ranked[text][0] == agent for text, agent in wanted.items()) >= 73
    assert sum(agent in ranked[text] for text, agent in wanted.items()) >= 94
    assert clear and all(name == wanted[text] for text, name in clear.items())
    assert [text for text in ROUTING["unfit"] if matcher.clear_match(text)] == []
