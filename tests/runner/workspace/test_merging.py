"""The trial merge, of two commits or of a working tree, and its report on head's lines."""

import pytest

from tests.bot.story import FAILS, UNSUPPORTED, suggestion
from tests.support.programs import require
from trt_ci.errors import UsageError
from trt_ci.results import Location, Node
from trt_runner.workspace.git.local import merge_working_tree, working_tree
from trt_runner.workspace.git.merging import merge, onto_head
from trt_runner.workspace.git.program import Git

LINES = "".join(f"line {number}\n" for number in range(1, 21))


def diverge(repo, on_main, on_branch):
    """Returns main's tip and the branch's head, which stays checked out."""
    repo.commit().git("branch", "topic")
    commits = []
    for branch, files in (("main", on_main), ("topic", on_branch)):
        repo.git("checkout", "--quiet", branch)
        for name, content in files.items():
            repo.git("rm", "--quiet", name) if content is None else repo.write(name, content)
        commits.append(repo.commit().git("rev-parse", "HEAD").strip())
    return commits


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.usefixtures("any_git")
@pytest.mark.parametrize("driver", ["chosen", "union"])
def test_a_repository_chooses_no_driver_or_filter(repo, tmp_path, monkeypatch, driver):
    repo.write(".gitattributes", f"* merge={driver} filter=chosen\n").write("a", LINES)
    tip, head = diverge(repo, {"a": "main\n"}, {"a": "topic\n"})
    mark, settings = tmp_path / "ran", tmp_path / "gitconfig"
    settings.write_text(
        f'[merge "chosen"]\ndriver = touch {mark}\n[filter "chosen"]\nsmudge = touch {mark}\n'
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings))
    assert merge(Git(repo.root), tip, head) is None
    assert not mark.exists()


@pytest.mark.usefixtures("any_git")
@pytest.mark.parametrize(
    ("on_main", "on_branch"),
    [
        ({"a": None}, {"a": "edited"}),
        ({"b": "file"}, {"b/c": "folder"}),
        ({"a": b"\0"}, {"a": b"\0\1"}),
    ],
)
def test_every_kind_of_conflict_is_one(repo, on_main, on_branch):
    tip, head = diverge(repo.write("a", LINES), on_main, on_branch)
    assert merge(Git(repo.root), tip, head) is None


@pytest.mark.parametrize("folder", ["", "ads"])
def test_a_report_moves_onto_the_lines_of_head(repo, folder):
    def at(name):
        return f"{folder}/{name}".lstrip("/")

    repo.write(at("my net.py"), LINES).write(at("same.py"), "line 1\n")
    changed = "one\ntwo\n" + LINES.replace("line 10\n", "main\n")
    on_main = {at("my net.py"): changed, at("added.py"): "new\n"}
    tip, head = diverge(repo, on_main, {at("my net.py"): LINES.replace("line 18", "topic")})

    def failure(path, line):
        place, text = Location(path=path, line=line), f"It comes from {path}:{line}."
        node = Node(name="top", operator="TopK", source=place)
        return UNSUPPORTED.but(location=place, nodes=[node], message=text, summary=text)

    places = [("my net.py", 20), ("my net.py", 12), ("added.py", 1), ("same.py", 1)]
    suggestions = [
        suggestion("my net.py", 20, "kept", end_line=22, title="Far from base's change"),
        suggestion("same.py", 1, "kept"),
        suggestion("my net.py", 12, "lost", title="On base's line"),
        suggestion("my net.py", 13, "lost", title="Beside it"),
        suggestion("my net.py", 7, "lost", title="Beside it"),
        suggestion("added.py", 1, "lost"),
    ]
    report = FAILS.but(results=[failure(*place) for place in places], suggestions=suggestions)
    git = Git(repo.root)
    moved = onto_head(report, git, merge(git, tip, head), head, folder)

    own, on_bases_line, in_bases_file, untouched = moved.results
    assert (moved.head, own, untouched) == (head, failure("my net.py", 18), failure("same.py", 1))
    assert on_bases_line.location == Location(path="my net.py", line=9)
    assert on_bases_line.message == "It comes from my net.py on the base branch."
    assert on_bases_line.nodes[0].source is in_bases_file.location is None
    assert moved.suggestions == [suggestions[0].but(start_line=18, end_line=20), suggestions[1]]
    assert "Left out 3 suggested changes to added.py and my net.py" in moved.notes[0].message


@pytest.mark.usefixtures("any_git")
def test_a_working_tree_is_merged_as_it_stands_and_left_alone(repo, tmp_path):
    require("git-lfs")
    repo.git("lfs", "install", "--local")
    repo.write(".gitattributes", "*.bin filter=lfs -text\n").write(".gitignore", "ignored\n")
    repo.write("a", LINES).write("edited.bin", "old").write("removed", "x")
    tip, _ = diverge(repo, {"a": f"main\n{LINES}", "main.bin": "main's"}, {"b": "committed"})
    repo.write("a", f"{LINES}uncommitted\n").write("edited.bin", "new")
    repo.write("untracked", "u").write("ignored", "i")
    (repo.root / "removed").unlink()
    before = snapshot(repo.root)

    tree = merge_working_tree(working_tree(repo.root), tip, tmp_path / "scratch").tree
    assert tree.files == [".gitattributes", ".gitignore", "a", "b", "edited.bin", "main.bin"]
    found = {path.name: text.decode() for path, text in snapshot(tree.root).items()}
    assert {name: text for name, text in found.items() if name[0] != "."} == {
        "a": f"main\n{LINES}uncommitted\n",
        "b": "committed",
        "edited.bin": "new",
        "main.bin": "main's",
        "untracked": "u",
    }
    assert snapshot(repo.root) == before


def test_uncommitted_work_in_a_submodule_is_not_passed_over(repo, tmp_path):
    repo.write("a", "a").commit().git("clone", "--quiet", ".", "vendor")
    tip, _ = diverge(repo, {"a": "main"}, {})
    assert merge_working_tree(working_tree(repo.root), tip, tmp_path / "clean")
    repo.write("vendor/a", "edited")
    with pytest.raises(UsageError, match="uncommitted changes in vendor"):
        merge_working_tree(working_tree(repo.root), tip, tmp_path / "edited")
