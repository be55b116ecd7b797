"""Reads pip requirements files: what they name in the repository, and their lines for uv."""

import glob
import posixpath
import re
from dataclasses import dataclass, field

from trt_ci.config.python import PROJECT_FILES
from trt_runner.workspace.python.projects import DeclaredFiles, local_dependencies

_OPTION = re.compile(
    r"(-[rcefi]|--(?:requirement|constraint|editable|find-links|index-url|trusted-host))[ =]*(.+)"
)
_TRAILING_OPTION = re.compile(
    r"""\s(?!--hash)(-[a-zA-Z]|--[\w-]+)(?:[ =]((?:[^\s"']|"[^"]*"|'[^']*')+))?"""
)
_LIST_OF_PACKAGES = re.compile(r"[\w./-]+\.(?:txt|in|lock)\b")
_LOCAL = re.compile(r"(?:[\w.-]+(?:\[.*\])? *@ *)?(?:file:)?([^\s;\[#]+)")
_ELSEWHERE = re.compile(r"^[/~]|://|\$\{")


@dataclass
class Requirements:
    """Collects requirements. Names start at the project's root, where uv runs."""

    files: DeclaredFiles
    lines: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    index: list[str] = field(default_factory=list)
    """The last line that names the index. uv rejects a second one."""
    options: list[str] = field(default_factory=list)
    """For ``uv pip install``, in place of what uv ignores or rejects in a file."""
    projects: dict[str, bool] = field(default_factory=dict)
    """The folders of the repository's own projects, and whether each is only ever editable."""
    _read: set[tuple[str, bool]] = field(default_factory=set)

    def add_file(self, name: str, *, constraints: bool = False) -> None:
        """Adds a file's lines, with those of the files that it includes."""
        if (name, constraints) in self._read:
            return
        self._read.add((name, constraints))
        lines = self.constraints if constraints else self.lines
        if (text := self.files.text(name)) is None:
            lines.append(f"-r {self.files.tree.root / name}")  # uv says that it is missing.
        for written in re.sub(r"\\\n", "", text or "").splitlines():
            line = re.sub(r"(^|\s)#.*", "", written).strip()
            lines += filter(None, [self._converted(line, posixpath.dirname(name))])

    def add_project(self, folder: str, *, editable: bool) -> None:
        """Notes one of the repository's projects, and every file that may list its packages."""
        folder, tree = posixpath.normpath(folder), self.files.tree
        known = folder in self.projects
        self.projects[folder] = editable and self.projects.get(folder, True)
        if known:
            return
        settings = " ".join(self.files.text(f"{folder}/{name}") or "" for name in PROJECT_FILES)
        tree.contents.need_matching(posixpath.join(glob.escape(folder), "requirements*"))
        others = [file.name for file in (tree.root / folder).glob("requirements*")]
        # Only the build backend knows which of them it reads, so none is installed from here.
        lists = Requirements(self.files, projects=self.projects)
        for name in sorted({*_LIST_OF_PACKAGES.findall(settings), *others}):
            lists.add_file(f"{folder}/{name}")
        for path, is_editable in local_dependencies(self.files, folder):
            self.add_path(path, editable=is_editable)

    def add_path(self, path: str, *, editable: bool) -> None:
        """Notes a local archive or project."""
        tree = self.files.tree
        tree.contents.need_outline(path)
        if not (tree.root / path).is_dir():
            tree.contents.need(path)
        if (tree.root / path).is_file():
            self.files.note(path)
        elif (tree.root / path).is_dir():
            self.add_project(path, editable=editable)

    def _converted(self, line: str, folder: str) -> str:
        """Returns a line of a file in this folder as uv needs it, which may be nothing."""
        option, value = match.groups() if (match := _OPTION.fullmatch(line)) else ("", line)
        value = re.sub(r"^([\"'])(.*)\1$", r"\2", value)
        beside = posixpath.normpath(posixpath.join(folder, value))
        if option in ("-r", "--requirement", "-c", "--constraint"):
            if _ELSEWHERE.search(value):
                return line
            self.add_file(beside, constraints=option in ("-c", "--constraint"))
        elif option in ("-f", "--find-links"):
            if re.search(r"://|\$\{", value):
                return line
            places = [self.files.note(name) for name in (beside, value)]
            return next((f"-f {p.as_uri()}" for p in places if p.exists()), "")
        elif option in ("-i", "--index-url"):
            self.index = [f"--index-url {value}"]
        elif option == "--trusted-host":
            self.options.append(f"--allow-insecure-host={value}")
        elif line == "--pre":
            self.options.append("--prerelease=allow")
        elif option or not line.startswith("-"):
            return self._requirement(value, editable=bool(option))
        else:
            return line
        return ""

    def _requirement(self, text: str, *, editable: bool) -> str:
        # uv takes only hashes after a requirement, and pip ignores all but those and these.
        for option, quoted in _TRAILING_OPTION.findall(text):
            value = re.sub("[\"']", "", quoted)
            if option in ("-C", "--config-settings"):
                self.options.append(f"--config-setting={value}")
            elif option == "--global-option":
                self.options.append(f"--config-setting=--global-option={value}")
        text = _TRAILING_OPTION.sub("", text)
        if re.search(r"\bgit\+", text):
            return text  # uv installs no checkout as editable.
        path = match[1] if (match := _LOCAL.match(text)) else ""
        # A bare word is a package's name, even where a folder has it too.
        if editable or re.search(r"^\.|/|\.(whl|gz|zip)$", path):
            self.add_path(path, editable=editable)
        return f"-e {text}" if editable else text
