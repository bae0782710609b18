import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from shoal.skills import catalog
from shoal.skills.bundle import Bundle
from shoal.skills.catalog import Catalog
from shoal.skills.errors import SkillError
from shoal.skills.manifest import Manifest
from shoal.skills.skill import MAX_SKILL_TEXT_BYTES

PLAIN = "---\nname: pdf\ndescription: Fills forms.\n---\n\n# Steps\n\n---\nGo.\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


def write(folder, content=PLAIN, name="SKILL.md"):
    file = folder / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return file


def headed(fields):
    return f"---\n{fields}\n---\nBody"


def own(found):
    return [skill for skill in found.skills if skill.namespace != "shoal"]


def load(root, content=PLAIN):
    write(root / "pdf", content)
    found = Catalog.scan([root])
    assert found.problems == ()
    [skill] = own(found)
    return skill


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN,
        "\ufeff" + PLAIN,
        PLAIN.replace("\n", "\r\n"),
        "\n\n" + PLAIN,
        PLAIN.replace("---\n", "--- \n", 2),
        PLAIN.replace("name: pdf\n", ""),
        PLAIN.replace("name:", "version: 1.10\nmetadata: {tags: [a, 2]}\nhint: [x] [y]\nname:"),
        PLAIN.replace("description:", "summary: &text Fills forms.\ndescription: *text #"),
    ],
)
def test_a_file_as_people_save_it_loads_like_a_clean_one(tmp_path, saved):
    skill = load(tmp_path, saved)
    assert (skill.name, skill.description) == ("pdf", "Fills forms.")
    assert skill.body() == "# Steps\n\n---\nGo."
    assert skill.folder == tmp_path / "pdf"


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Use when: forms", "Use when: forms"),
        ("Use when: forms\n  or: scans", "Use when: forms or: scans"),
        ("\n  Use when: forms", "Use when: forms"),
        (">-\n  Two\n  lines", "Two lines"),
        ("|\nNot indented", "Not indented"),
        ('"Says "hello" twice"', 'Says "hello" twice'),
        ("Posts to #sales\n  or #ops", "Posts to #sales or #ops"),
        ("Fills forms # a comment", "Fills forms"),
        ("[Beta] Fills forms", "[Beta] Fills forms"),
        ("`pdf` 填写表单", "`pdf` 填写表单"),
        ("long " * 400 + "end", "long " * 400 + "end"),
    ],
    ids=lambda text: text[:20],
)
def test_a_description_is_read_as_meant(tmp_path, written, meant):
    skill = load(tmp_path, headed(f"description: {written}\nname: 'forms'\nallowed-tools: [Read]"))
    assert (skill.description, skill.name, skill.allowed_tools) == (meant, "forms", ("Read",))


@pytest.mark.parametrize(
    ("written", "name"), [("PDF Tools", "PDF Tools"), ("no", "no"), ("007", "007"), ("a/b", "a-b")]
)
def test_an_odd_name_can_be_looked_up(tmp_path, written, name):
    write(tmp_path / "pdf", headed(f"name: {written}\ndescription: Odd."))
    assert Catalog.scan([tmp_path]).get(name).description == "Odd."


@pytest.mark.parametrize(
    "written",
    ["Read Bash(git add:*)", "Read, Bash(git add:*)", "\n  - Read\n  - Bash(git add:*)"],
)
def test_allowed_tools_take_every_common_form(tmp_path, written):
    skill = load(tmp_path, headed(f"description: x\nallowed-tools: {written}"))
    assert skill.allowed_tools == ("Read", "Bash(git add:*)")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("# Only Markdown", "no frontmatter"),
        ("", "no frontmatter"),
        ("---\ndescription: x\n", "no closing ---"),
        (headed("name: broken\ndescription:"), "no description"),
        (headed("description: x\ndescription: y"), "`description` twice"),
        (PLAIN.encode("utf-16"), "not UTF-8"),
        (PLAIN + "x" * MAX_SKILL_TEXT_BYTES, "larger than"),
        (headed("description: " + "x" * 70_000), "longer than 64,000"),
        (headed("description: x\nname: " + "x" * 201), "name is longer"),
        (headed(f"description: x\n{BOMB}"), "aliases"),
        (headed("description: x\ndeep: " + "[" * 100 + "]" * 100), "nested"),
    ],
    ids=lambda value: value[:16],
)
def test_a_broken_skill_is_reported_and_the_rest_load(tmp_path, content, cause):
    broken = write(tmp_path / "broken", content)
    write(tmp_path / "pdf")
    found = Catalog.scan([tmp_path])
    [problem] = found.problems
    assert problem.path == broken
    assert cause in problem.cause
    assert [skill.name for skill in own(found)] == ["pdf"]
    with pytest.raises(SkillError, match=f"did not load.*{cause}"):
        found.get("broken")


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*"\n :-[]{}&*!|>'\"#?\t\0é", "\nname:", "\ndescription: ", "a"])))
def test_any_frontmatter_gives_either_a_skill_or_a_problem(pieces):
    with tempfile.TemporaryDirectory() as root:
        write(Path(root), headed("".join(pieces)))
        found = Catalog.scan([Path(root)])
    assert len(own(found)) + len(found.problems) == 1


def test_skills_are_found_once_at_any_depth_and_through_links(tmp_path):
    root = tmp_path / "root"
    for place in ["root", "root/.agents/skills/a", "root/x/y/z/b", "root/x/y/z/b/c", "away/d"]:
        write(tmp_path / place, headed("description: x"))
    write(root / "node_modules/skipped")
    (root / "x/loop").symlink_to(root)
    (root / "itself").symlink_to(root / "itself")
    (root / "linked").symlink_to(tmp_path / "away")
    (root / "alias").mkdir()
    (root / "alias/SKILL.md").symlink_to(root / "x/y/z/b/SKILL.md")
    found = Catalog.scan([root, root / "x"])
    assert sorted(skill.name for skill in own(found)) == ["a", "b", "c", "d", "root"]
    assert found.problems == ()


def test_what_is_not_searched_is_reported(tmp_path, monkeypatch):
    write(tmp_path.joinpath(*"d" * 20))
    missing, deep = Catalog.scan([tmp_path / "missing", tmp_path]).problems
    assert str(missing) == f"{tmp_path}/missing: cannot list the folder: No such file or directory"
    assert "folders deep" in deep.cause
    monkeypatch.setattr(catalog, "MAX_FOLDERS", 10)
    assert "over 10 folders" in Catalog.scan([tmp_path]).problems[0].cause


def test_a_shared_name_needs_its_namespace(tmp_path):
    write(tmp_path / "acme/skills/pdf")
    write(tmp_path / "zeta/pdf", PLAIN + "More.")
    found = Catalog.scan([tmp_path])
    with pytest.raises(SkillError, match="use one of zeta/pdf, acme/pdf"):
        found.get("pdf")
    assert found.get("acme/pdf").folder == tmp_path / "acme/skills/pdf"


def test_every_skill_has_a_full_name_of_its_own(tmp_path):
    for place in ["a/pdf", "a/copy", "a/pdf/pdf", "a/copy/pdf", "b/a/pdf", "a/skills/pdf"]:
        write(tmp_path / place, PLAIN + place)
    found = Catalog.scan([tmp_path])
    assert len({found.get(skill.full_name).folder for skill in own(found)}) == 6


def test_identical_copies_are_not_ambiguous(tmp_path):
    write(tmp_path / ".agents/skills/pdf")
    write(tmp_path / ".claude/skills/pdf")
    assert Catalog.scan([tmp_path]).get("pdf").full_name == "agents/pdf"


def test_an_unknown_name_gets_suggestions():
    with pytest.raises(SkillError, match="did you mean code-review"):
        Catalog.scan([]).get("code-reveiw")


def test_a_users_skill_wins_and_the_bundled_one_stays(tmp_path):
    write(tmp_path / "shoal/skills/code-review", headed("description: Ours."))
    found = Catalog.scan([tmp_path])
    assert found.get("code-review").description == "Ours."
    assert found.get("shoal/code-review").folder == catalog.LIBRARY / "code-review"


def test_the_library_keeps_to_the_strict_format():
    found = Catalog.scan([])
    assert (len(found.skills), found.problems) == (6, ())
    for skill in found.skills:
        fields = yaml.safe_load(skill.read("SKILL.md").split("---")[1])
        assert fields.keys() == {"name", "description", "license"}
        assert fields["name"] == skill.folder.name
        assert re.fullmatch(r"[a-z]+(-[a-z]+)*", skill.name)
        assert len(fields["description"]) <= 1024


@pytest.fixture
def skill(tmp_path):
    folder, secret = tmp_path / "root/pdf", write(tmp_path / "private", "secret", "key")
    write(folder, "\ufeffGuide\r\n", "references/guide.md")
    write(folder, b"\x89PNG\xff", "logo.png")
    write(folder, "secret", ".env")
    write(folder, "secret", ".git/config")
    (folder / "inside").symlink_to("references/guide.md")
    (folder / "outside").symlink_to(secret)
    (folder / "door").symlink_to(secret.parent)
    (folder / "settings").symlink_to(".env")
    os.mkfifo(folder / "pipe")
    return load(tmp_path / "root")


def test_files_are_listed_and_read(skill):
    assert skill.files() == ["inside", "logo.png", "references/guide.md"]
    assert skill.read("references/guide.md") == skill.read("inside") == "Guide\n"


def test_nothing_private_or_outside_is_read(skill, tmp_path):
    escapes = ["../../private/key", str(tmp_path / "private/key"), "outside", "door/key"]
    for path in [*escapes, ".env", "settings", ".git/config"]:
        with pytest.raises(SkillError, match="outside the skill"):
            skill.read(path)


@pytest.mark.parametrize(
    ("path", "cause"),
    [("gone", "no file"), ("pipe", "no file"), ("logo.png", "not UTF-8"), ("a\0", "valid path")],
)
def test_an_unreadable_file_names_its_cause(skill, path, cause):
    with pytest.raises(SkillError, match=cause):
        skill.read(path)


def test_a_manifests_values_mean_what_they_would_in_json():
    text = "\ufeffcases:\r\n- {request: a, triggers: no, says: [no]}\r\n- script: s\r\n  input: "
    text += "[NO, 007, 12:30, 2027-01-02, 7, 1.5, true, null]\r\n"
    first, second = Bundle({"shoal.yaml": text.encode()}).manifest.cases
    assert (first.triggers, first.says) == (False, ["no"])
    assert second.input == ["NO", "007", "12:30", "2027-01-02", 7, 1.5, True, None]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("tools: [a]\n\ntools: [b]", "3: the key `tools` is repeated"),
        ("scripts:\n\tgo: {}", "2: not valid YAML"),
        ("cases:\n- request: a\n- request: b\n  say: [c]", "4: cases.1.say: "),
        ("- a", "1: "),
    ],
)
def test_a_mistake_in_a_manifest_names_its_line(text, expected):
    with pytest.raises(SkillError, match=f"shoal.yaml:{expected}"):
        Manifest.parse(text)


def test_the_version_follows_content_not_place(tmp_path):
    skill = load(tmp_path / "here")
    first = skill.version()
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    write(tmp_path / "there/pdf", "junk", "__pycache__/run.pyc")
    assert Catalog.scan([tmp_path / "there"]).get("pdf").version() == first
    versions = {first}
    for change in [
        lambda: write(skill.folder, "1", "run.py"),
        lambda: write(skill.folder, "2", "run.py"),
        lambda: (skill.folder / "run.py").rename(skill.folder / "go.py"),
        lambda: write(skill.folder, PLAIN + "More."),
    ]:
        change()
        versions.add(skill.version())
    assert len(versions) == 5
