"""What can be told of the Dockerfile and the Compose file with no Docker engine."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import tomli
from packaging.requirements import Requirement
from ruamel.yaml import YAML

from trt_bot.settings import Settings as BotSettings
from trt_runner.agent.settings import Settings as RunnerSettings

ROOT = Path(__file__).parents[1]
DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
STAGES = {
    name: (parent, body)
    for parent, name, body in re.findall(r"FROM (\S+) AS (\S+)\n((?:(?!FROM ).*\n)*)", DOCKERFILE)
}
SERVICES = YAML(typ="safe", pure=True).load(ROOT / "ci" / "compose.yaml")["services"]
TARGETS = {"bot": BotSettings, "runner": RunnerSettings, "gpu-runner": RunnerSettings}


def steps(stage):
    parent, body = STAGES[stage]
    return (steps(parent) if parent in STAGES else "") + body


@pytest.mark.parametrize("target", TARGETS)
def test_no_image_runs_as_root(target):
    assert re.findall(r"^USER (\S+)", steps(target), re.MULTILINE)[-1] == "10001"


@pytest.mark.parametrize("target", TARGETS)
def test_compose_sets_only_variables_that_are_read(target):
    known = {f"TRTBOT_{field.upper()}" for field in TARGETS[target].model_fields}
    assert SERVICES[target]["build"]["target"] == target
    assert set(SERVICES[target]["environment"]) <= known


def test_runners_cannot_reach_the_database():
    for runner in ("runner", "gpu-runner"):
        assert set(SERVICES[runner]["networks"]).isdisjoint(SERVICES["postgres"]["networks"])


def test_the_bots_image_leaves_out_exactly_the_model_libraries(tmp_path):
    def dependencies(folder):
        project = tomli.loads((folder / "pyproject.toml").read_text())["project"]
        return {Requirement(line).name for line in project["dependencies"]}

    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    [edit] = re.findall(r"RUN (sed .*?)&&", steps("bot-install"))
    subprocess.run(edit, shell=True, cwd=tmp_path, check=True)
    models = r"onnx|tensorrt|numpy|ml-dtypes|polygraphy|nvidia|cuda|triton"
    assert dependencies(tmp_path) == {n for n in dependencies(ROOT) if not re.match(models, n)}


def test_the_build_context_holds_all_that_the_wheel_needs():
    settings = tomli.loads((ROOT / "pyproject.toml").read_text())
    packages = settings["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    allowed = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    copied = " ".join(re.findall(r"^COPY (.*) \S+$", steps("source"), re.MULTILINE)).split()
    included = settings["tool"]["hatch"]["build"]["targets"]["wheel"].get("force-include", {})
    for path in [*packages, *included, settings["project"]["readme"], "constraints.txt"]:
        assert any(Path(path).is_relative_to(folder) for folder in allowed)
        assert any(Path(path).is_relative_to(folder) for folder in copied)
