"""A runner's tree writes what is asked for, and a reader cannot tell it from a whole one."""

import os

import pytest

from tests.support.repository import Repository
from trt_ci.config.schema import Python
from trt_runner.workspace.cache import content_digest
from trt_runner.workspace.git.checkout import checkout, list_commit, write_blobs
from trt_runner.workspace.git.listing import matches, walk
from trt_runner.workspace.git.program import Git
from trt_runner.workspace.git.sparse import SparseCheckout, Supply
from trt_runner.workspace.python.recipe import Recipe
from trt_runner.workspace.tree import Tree

FILES = [
    *("README.md", "src.txt", "src/a.py", "src/deep/b.py", "src/deep/c.txt", "src0/d.py"),
    *("store/v1/w.bin", "store/v2/w.bin", "store/lone.npz", "data/own.npz", "odd[1]/x"),
    *("cafe\u0301.onnx", "lib/setup.py", "lib/requirements-gpu.txt", "lib/code.py", "own.whl"),
]
LINKS = {
    "current": "store/v1",
    "again": "current/w.bin",
    "data/linked.npz": "../store/lone.npz",
    "loop": "loop",
    "outside": "../elsewhere",
}


def committed(folder, links):
    repo = Repository(folder)
    for name in FILES:
        repo.write(name, name)
    repo.write("requirements.txt", "-r src.txt\n-e ./lib\nown.whl\n-f store/v2\n")
    for name, target in links.items():
        (repo.root / name).symlink_to(target)
    return Git(repo.commit().root)


@pytest.fixture(scope="module")
def git(tmp_path_factory):
    return committed(tmp_path_factory.mktemp("git"), LINKS)


@pytest.fixture(scope="module")
def whole(git, tmp_path_factory):
    return checkout(git, "HEAD", tmp_path_factory.mktemp("whole"))


def sparse(git, root, commit="HEAD"):
    supply = Supply(lambda blobs, into: write_blobs(git, blobs, into))
    contents = SparseCheckout(root, list_commit(git, commit)[0], supply)
    return Tree(root=root, files=contents.files(), contents=contents)


def written(tree):
    return {name for name in walk(tree.root)[0] if not (tree.root / name).is_symlink()}


def digests(tree, pattern):
    tree.contents.need_matching(pattern)
    return {name: content_digest(tree.root, name) for name in matches(tree.root, pattern)}


def test_it_lists_every_file_before_it_writes_one(git, whole, tmp_path):
    tree = sparse(git, tmp_path)
    assert (sorted(tree.files), written(tree)) == (sorted(whole.files), set())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("src", {"src/a.py", "src/deep/b.py", "src/deep/c.txt"}),
        ("again", {"store/v1/w.bin"}),
        ("current/w.bin", {"store/v1/w.bin"}),
        ("data", {"data/own.npz", "store/lone.npz"}),
        ("caf\u00e9.onnx", {"cafe\u0301.onnx"}),
        ("README.md/below", {"README.md"}),
        *((name, set()) for name in ("absent", "loop", "outside", "../README.md", "/nowhere")),
    ],
)
def test_a_name_brings_what_it_leads_to_and_no_more(git, whole, tmp_path, name, expected):
    tree = sparse(git, tmp_path)
    tree.contents.need(name)
    assert written(tree) == expected
    assert content_digest(tree.root, name) == content_digest(whole.root, name)


@pytest.mark.parametrize(
    "pattern",
    [
        *("*.py", "*.txt", "src*", "src/**", "src/**/*.py", "src/*/b.py", "**/*.bin", "*/w.bin"),
        *(
            "current/*",
            "cur*",
            "data/*.npz",
            "store/v[12]",
            "store/v?/**",
            "odd[1]",
            "README.md/**",
        ),
    ],
)
def test_a_glob_finds_what_it_finds_in_a_whole_tree(git, whole, tmp_path, pattern):
    assert digests(sparse(git, tmp_path), pattern) == digests(whole, pattern)


def test_a_glob_leaves_other_files_alone(git, tmp_path):
    digests(tree := sparse(git, tmp_path), "src/**/*.py")
    assert written(tree) == {"src/a.py", "src/deep/b.py"}


def test_requirements_are_read_as_in_a_whole_tree(git, whole, tmp_path):
    tree, settings = sparse(git, tmp_path), Python(requirements=["requirements.txt"])
    ours, theirs = Recipe(settings, tree), Recipe(settings, whole)
    assert ours.files.digests == theirs.files.digests
    assert ours.requirements.projects == theirs.requirements.projects
    assert "lib/code.py" not in written(tree)


def test_an_outline_has_the_folders_that_links_lead_to(git, whole, tmp_path):
    def folders(tree):
        tree.contents.need_outline(".")
        return {path.name for path in tree.root.iterdir() if os.path.isdir(path)}  # noqa: PTH112

    assert folders(tree := sparse(git, tmp_path)) == folders(whole)
    assert written(tree) == set()


def test_a_link_that_passes_through_another_folder_can_be_opened(tmp_path):
    git = committed(tmp_path, {"detour": "src/../README.md"})
    tree = sparse(git, tmp_path / "tree")
    tree.contents.need("detour")
    assert (tree.root / "detour").read_text() == "README.md"


def test_the_rest_never_replaces_what_a_cached_export_wrote(git, whole, tmp_path):
    tree, seen = sparse(git, tmp_path), []
    tree.contents.need("README.md")
    (tmp_path / "README.md").write_text("exported")
    tree.contents.once_complete(lambda: seen.append(written(tree)))
    tree.contents.need_all()
    tree.contents.need_all()
    assert ((tmp_path / "README.md").read_text(), seen) == ("exported", [written(whole)])


def test_nothing_is_written_through_a_link_with_a_folders_name(tmp_path):
    git = committed(tmp_path, {})
    link = git.run("hash-object", "-w", "--stdin", stdin=".git")
    entries = f"120000 blob {link}\ta\n040000 tree {git.run('rev-parse', 'HEAD:src')}\ta\n"
    tree = sparse(git, tmp_path / "tree", git.run("mktree", stdin=entries))
    (tree.root / ".git").mkdir()
    with pytest.raises(OSError, match="both a folder and a link"):
        tree.contents.need_all()
    assert list((tree.root / ".git").iterdir()) == []
