"""Environments as projects declare them, built by the real uv from wheels on disk."""

import os
import subprocess
import sys
import tempfile
import threading
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.exports import exporting, installable_project, wheel
from tests.support.programs import require
from tests.support.repository import only_failure
from trt_ci.config.schema import Python
from trt_ci.errors import TrtbotError
from trt_runner.isolation.sandbox import Isolation, run_shell
from trt_runner.isolation.sandbox.terms import harmless_pip_settings
from trt_runner.workspace.artifacts import Artifacts
from trt_runner.workspace.python.environment import PythonEnvironment, packages_in
from trt_runner.workspace.python.interpreters import choose_python
from trt_runner.workspace.python.recipe import Recipe
from trt_runner.workspace.tree import Tree

pytestmark = pytest.mark.slow

PROJECT = """
[project]
name = "net"
version = "1"
dependencies = ["a"]
optional-dependencies = {export = ["b"], other = ["d"]}
[dependency-groups]
onnx = ["c"]
dev = ["d"]
"""
BUILDS = '[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]\n'
OWN = {name: installable_project()[name] for name in ("own.py", "src/net/__init__.py")}
WHERE = "python -c 'import net, os; print(os.path.relpath(net.__file__))'"
VERSIONS = """import importlib.metadata as m
print(*sorted(d.name + d.version for d in m.distributions() if len(d.name) < 4 and d.name != 'pip'))
"""


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def index(folder, packages):
    """Writes a simple index, whose folder `all` also serves as find-links."""
    for name, version in packages.split():
        file, content = wheel(name, version, {f"{name}.py": f"VERSION = {version}"})
        write(folder, {f"all/{file}": content, f"{name}/{file}": content})
        links = (f'<a href="{w.name}">{w.name}</a>' for w in (folder / name).glob("*.whl"))
        write(folder, {f"{name}/index.html": "".join(links)})
    return folder


@pytest.fixture(autouse=True)
def wheels(tmp_path, monkeypatch, compiled_pip):
    """The only index, with versions 1 and 2 of a to d. No setting of this machine applies."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_", "VIRTUAL_ENV"))]:
        monkeypatch.delenv(name)
    folder = index(tmp_path / "index", "a1 a2 b1 b2 c1 c2 d1 d2")
    for name in ("XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
        monkeypatch.setenv(name, str(tmp_path / name))
    # uv would start each of pyenv's Pythons and shims to find that one is missing.
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path / "pyenv"))
    monkeypatch.setenv("PATH", ":".join(f for f in os.get_exec_path() if "pyenv" not in f))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", str(folder))
    return folder


class Side:
    """One side's Python, installed as a check does it."""

    def __init__(self, folder, files, isolation=None, trusted=True, **settings):
        scratch = Path(tempfile.mkdtemp(dir=folder))
        self.root = files if isinstance(files, Path) else write(scratch / "tree", files)
        self.isolation, self.scripts = isolation or Isolation(), []
        tree = Tree(root=self.root, files=[])
        self.python = PythonEnvironment(
            Python(**settings), tree, scratch / "own", self.isolation, {}
        )
        self.env = self.python.interpreter(None, is_base=False).env
        with closing(Artifacts(folder / "cache", scratch)) as artifacts:
            self.python.install(artifacts, self.run, trusted=trusted)

    def run(self, script, writable=()):
        self.scripts.append(script)
        done = run_shell(
            script,
            self.root,
            self.isolation,
            time_limit=300,
            env=harmless_pip_settings(os.environ) | self.env | self.isolation.secrets,
            readable=self.python.readable,
            writable=[self.python.home, *writable],
        )
        if done.problem:
            raise RuntimeError(done.output)
        return done.output.strip()

    @property
    def packages(self):
        return self.run(f'python -c "{VERSIONS}"')

    def file(self, name):
        return next(self.python.shared.glob(f"lib/*/site-packages/{name}"))


@pytest.fixture
def side(tmp_path):
    return partial(Side, tmp_path)


@pytest.fixture
def uv(wheels, tmp_path):
    def run(folder, *arguments):
        options = ["--quiet", "--no-cache", f"--python={sys.executable}", f"--index-url={wheels}"]
        subprocess.run([find_uv_bin(), *arguments, *options], cwd=folder, check=True)

    return run


def test_a_project_gets_the_extras_and_groups_that_are_named_and_its_own_code(side):
    files = OWN | {"pyproject.toml": PROJECT + BUILDS}
    made = side(files, project=".", extras=["export"], groups=["onnx"])
    assert made.packages == "a2 b2 c2 net1"
    assert made.run(WHERE) == "src/net/__init__.py"
    assert made.run("uv run python -c 'import b; print(b.VERSION)'").endswith("2")
    assert not (made.root / ".venv").exists()


def test_a_project_that_cannot_be_built_still_gets_its_packages_by_its_own_settings(side):
    project = f'{PROJECT}[tool.uv]\nconstraint-dependencies = ["a<2"]'
    files = {"app/pyproject.toml": project, "app/one/__init__.py": "", "more.txt": "d==1"}
    assert side(files, project="app", requirements=["more.txt"]).packages == "a1 d1"


def test_of_a_pyproject_beside_requirements_only_uvs_settings_count(tmp_path):
    def digests(text):
        tree = Tree(root=write(tmp_path, {"pyproject.toml": text}), files=[])
        return Recipe(Python(requirements=["r.txt"]), tree).files.digests

    assert digests("") == digests(PROJECT) != digests('tool.uv.override-dependencies = ["a<2"]')


@pytest.mark.parametrize(
    ("keys", "said"),
    [({"extras": "nope"}, "nope"), ({"groups": "nope"}, "nope"), ({"project": "x"}, "`x`")],
)
def test_what_the_project_lacks_is_named(side, keys, said):
    with pytest.raises(RuntimeError, match=said):
        side({"pyproject.toml": PROJECT}, **{"project": "."} | keys)


@pytest.mark.parametrize("kind", ["uv.lock", "pylock.toml"])
def test_a_lock_file_decides_each_version_that_the_project_still_allows(side, uv, tmp_path, kind):
    root = write(tmp_path / "project", OWN | {"pyproject.toml": PROJECT + BUILDS})
    uv(root, "lock", *(f"--upgrade-package={name}==1" for name in "abcd"))
    if kind == "pylock.toml":
        uv(root, "export", "--frozen", "--no-dev", "--extra=export", "--output-file=pylock.toml")
        (root / "uv.lock").unlink()
        assert side(root, requirements=[kind]).packages == "a1 b1 net1"
    assert side(root, project=".", extras=["export"]).packages == "a1 b1 net1"

    write(root, {"pyproject.toml": PROJECT.replace('["a"]', '["a>1"]') + BUILDS})
    assert side(root, project=".", extras=["export"]).packages == "a2 b1 net1"


@pytest.mark.parametrize("locked", [False, True])
def test_a_workspace_member_gets_its_siblings_from_its_own_side(side, uv, tmp_path, locked):
    app = '[project]\nname = "app"\nversion = "1"\ndependencies = ["net"]\n'
    files = {f"libs/net/{name}": content for name, content in OWN.items()} | {
        "pyproject.toml": '[tool.uv]\nworkspace.members = ["app", "libs/*"]\n'
        "sources.net.workspace = true",
        "app/pyproject.toml": app + "[tool.uv]\npackage = false",
        "libs/net/pyproject.toml": PROJECT + BUILDS,
    }
    if locked:
        uv(write(tmp_path / "locking", files), "lock", "--upgrade-package=a==1")
        lock = (tmp_path / "locking/uv.lock").read_text()
        files["uv.lock"] = lock.replace('"../index"', f'"{tmp_path}/index"')
    first, second = side(files, project="app"), side(files, project="app")

    assert first.python.shared == second.python.shared
    assert second.packages == ("a1 net1" if locked else "a2 net1")
    assert second.run(WHERE) == "libs/net/src/net/__init__.py"
    write(second.root, {"libs/net/pyproject.toml": PROJECT})
    assert Recipe(Python(project="app"), Tree(root=second.root, files=[])).files.digests != (
        Recipe(Python(project="app"), Tree(root=first.root, files=[])).files.digests
    )


def test_requirements_that_only_pip_reads_still_install(side, wheels, tmp_path):
    backend = OWN["own.py"].replace("build_editable", "build_wheel")
    source = write(tmp_path / "source", {"own.py": backend, "pyproject.toml": BUILDS})
    script = "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm own"
    subprocess.run(script, shell=True, cwd=source, check=True)
    files = {
        "deps/all.txt": f"-i {tmp_path}/none\n-f gone\n--pre\n-r more.txt\n-c ../limits.txt\n"
        f"-e git+{source.as_uri()}#egg=net\nb==1 --index-url {tmp_path} --config-settings='k=v w'",
        "deps/more.txt": f'--index-url={wheels}\na ; os_name == "posix"\nc ; os_name == "nt"',
        "limits.txt": "a<2\nd==1",
    }
    made = side(files, requirements=["deps/all.txt"])
    assert made.packages == "a1 b1 net1"

    made.run("pip install --quiet c==1 a==2 && python -m pip --version")
    assert made.run("python -c 'import a, c; print(a.VERSION, c.VERSION)'") == "2 1"
    assert side(files, requirements=["deps/all.txt"]).packages == "a1 b1 net1"


def test_pips_settings_apply_and_yield_to_uvs_own(side, wheels, tmp_path, monkeypatch):
    newer, links = index(tmp_path / "newer", "a3 b1"), index(tmp_path / "links", "c3") / "all"
    limits = write(tmp_path, {"limits.txt": "d<2"}) / "limits.txt"
    text = f"[global]\nextra-index-url = {newer.as_uri()}\nfind_links =\n  /gone\n  {links}\n"
    write(tmp_path, {"pip.conf": f"{text}[install]\nconstraint = {limits}"})
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    assert side({"r.txt": "a\nb\nc\nd"}, requirements=["r.txt"]).packages == "a3 b2 c3 d1"

    own = index(tmp_path / "private", "a1")
    write(tmp_path, {"XDG_CONFIG_HOME/uv/uv.toml": f'[[index]]\nurl = "{own.as_uri()}"'})
    write(tmp_path, {"XDG_CONFIG_DIRS/uv/uv.toml": "find-links = []"})
    assert side({"r.txt": "a\nb\nc"}, requirements=["r.txt"]).packages == "a1 b2 c2"


def test_a_secret_index_serves_a_sandbox_and_is_left_nowhere(side, wheels, tmp_path):
    require("bwrap")
    logins = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            logins.append(self.headers["Authorization"])

        def do_GET(self):
            return super().do_GET() if self.headers["Authorization"] else self.send_error(401)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=wheels)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://login:pass-word@127.0.0.1:{server.server_port}"
        terms = Isolation(sandbox=True, network=True, secrets={"PIP_INDEX_URL": address})
        try:
            made = side({"r.txt": "a"}, terms, requirements=["r.txt"])
        finally:
            server.shutdown()

    assert made.packages == "a2" and any(logins)
    assert "pass-word" not in "".join(made.scripts)
    assert subprocess.run(["grep", "-rq", "pass-word", tmp_path]).returncode == 1
    variables = {"UV_INDEX_OWN_PASSWORD": "x", "UV_GITHUB_TOKEN": "x", "UV_INDEX": address}
    assert harmless_pip_settings(variables | {"UV_OFFLINE": "1"}) == {"UV_OFFLINE": "1"}


@pytest.mark.parametrize("sandbox", [False, True])
def test_trusted_sides_share_files_and_bytecode_and_others_share_nothing(side, wheels, sandbox):
    if sandbox:
        require("bwrap")
    terms = Isolation(sandbox=sandbox, readable=[wheels])
    first, second, fork = (
        side({"r.txt": f"a\n{more}"}, terms, more != "d", requirements=["r.txt"]) for more in "bcd"
    )

    for name in ("a.py", "__pycache__/a.*.pyc"):
        assert first.file(name).samefile(second.file(name))
        assert not fork.file(name).samefile(first.file(name))
    assert f"matches {second.file('a.py')}" in second.run("python -v -c 'import a'")
    assert str(first.python.shared.parent) not in "".join(fork.scripts)
    if sandbox:
        with pytest.raises(RuntimeError, match="Read-only"):
            second.run(f"echo >> {second.file('a.py')}")


def test_a_package_that_was_fetched_and_then_replaced_ends_no_sharing(side, wheels):
    write(wheels, dict([wheel("pip", "99", {"pip.py": ""})]))
    files = {"r.txt": f"a\n{wheels}/pip-99-py3-none-any.whl"}
    first = side(files, requirements=["r.txt"])
    second = side({"r.txt": files["r.txt"] + "\nb"}, requirements=["r.txt"])
    assert first.file("a.py").samefile(second.file("a.py"))


@pytest.mark.parametrize("later", ["a", "a\nb"])
def test_a_file_that_a_command_overwrote_reaches_no_later_check(side, later):
    first = side({"r.txt": "a"}, requirements=["r.txt"])
    first.run(f"echo VERSION = 9 > {first.file('a.py')}")
    assert side({"r.txt": later}, requirements=["r.txt"]).file("a.py").read_text() == "VERSION = 2"


def test_the_users_own_cache_is_used_and_never_linked_to(side, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "users"))
    made = side({"r.txt": "a"}, requirements=["r.txt"])
    assert list((tmp_path / "users").rglob("a.py")) and made.file("a.py").stat().st_nlink == 1


@pytest.mark.parametrize(("shares", "more"), [("true", ["torch-2.dist-info"]), ("false", [])])
def test_the_systems_packages_count_where_an_environment_sees_them(tmp_path, shares, more):
    files = {"usr/local/lib/python3/dist-packages/torch-2.dist-info/RECORD": "", "env/bin/a": ""}
    files["env/lib/python3/site-packages/a-1.dist-info/RECORD"] = ""
    write(tmp_path, files | {"env/pyvenv.cfg": f"include-system-site-packages = {shares}"})
    (tmp_path / "env/bin/python").symlink_to(tmp_path / "usr/bin/python")
    assert packages_in(tmp_path / "env") == ["a-1.dist-info", *more]


OURS = "{}.{}".format(*sys.version_info)


@pytest.mark.parametrize(
    ("files", "keys", "missing"),
    [
        ({".python-version": "# ours\n3.99\n"}, {"project": "app"}, ".python-version asks for"),
        ({".python-version": "3.99"}, {"project": ".", "version": OURS}, None),
        ({".python-version": f"{OURS}.99"}, {"project": "."}, None),
        ({".python-version": "./bin/python"}, {"project": "."}, None),
        ({".python-version": "3.99"}, {"requirements": "r.txt"}, None),
        ({"pyproject.toml": 'project.requires-python = ">=3.99"'}, {"project": "."}, ">=3.99"),
        ({}, {"version": "3.99"}, "`uv python install '3.99'`"),
    ],
)
def test_the_python_is_the_one_that_is_named_or_an_error(tmp_path, files, keys, missing):
    recipe = Recipe(Python(**keys), Tree(root=write(tmp_path, files), files=[]))
    chosen = choose_python(recipe, Path(sys.executable))
    assert missing in str(chosen) if missing else chosen == Path(sys.executable)


def test_a_python_that_is_not_at_hand_is_found_on_the_path(side, tmp_path, monkeypatch):
    real = Path(sys.executable).resolve()
    write(tmp_path, {"active/bin/python": "#!/bin/sh\necho 3.7.0"})
    (tmp_path / "active/bin/python").chmod(0o755)
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "active"))
    monkeypatch.setenv("PATH", f"{real.parent}:{os.defpath}")
    assert side({"README": ""}, version=OURS).run("python -V").startswith(f"Python {OURS}.")


def test_a_change_to_the_lock_file_alone_is_checked(repo, uv):
    export = (
        "python -c \"import a, shutil; shutil.copy(['good', 'broken'][a.VERSION - 1], 'm.onnx')\""
    )
    files = {"pyproject.toml": PROJECT}
    exporting(repo, export, {"python": {"project": "."}}, files, depends_on="good")

    def lock(version):
        uv(repo.root, "lock", f"--upgrade-package=a=={version}")

    lock(1)
    repo.commit()
    lock(2)
    failure = only_failure(repo.check("main", suites=["coverage"]))
    assert failure.change == "regressed" and "3840" in failure.message

    with pytest.raises(TrtbotError, match=r"asks for Python 3\.99, which is not on this machine"):
        repo.write(".python-version", "3.99").check("main", suites=["coverage"])
