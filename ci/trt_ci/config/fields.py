"""The kinds of value that the config's sections share."""

import posixpath
import re
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _repository_folder(path: str) -> str:
    if re.search(r"[\x00-\x1f]", path.strip()):
        raise ValueError("a backslash in double quotes is an escape; write /")
    clean = posixpath.normpath(path.strip().replace("\\", "/"))
    if re.match(r"/|~|[A-Za-z]:|\.\.(/|$)", clean):
        raise ValueError(f"{path!r} leaves the repository; give a path from its root")
    return clean


def _inside_repository(path: str) -> str:
    if (clean := _repository_folder(path)) == ".":
        raise ValueError("give a path from the repository's root")
    return clean


def _code_ref(text: str) -> str:
    file, _, function = text.strip().rpartition(":")
    if not (file and function.strip().isidentifier()):
        raise ValueError(f"{text!r} must be FILE:FUNCTION, such as src/encoder.py:load")
    return f"{_inside_repository(file)}:{function.strip()}"


def _name(name: str) -> str:
    if not re.fullmatch(r"[^/\\*?\[\]\x00-\x1f]{1,100}", name):
        raise ValueError(f"{name!r} must have 1 to 100 characters, none of them / \\ * ? [ ]")
    return name


def _label(label: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,62}", label):
        raise ValueError(f"{label!r} is no runner label; use letters, digits, '.', '_' and '-'")
    return label


T = TypeVar("T")
AnyCase = Annotated[T, BeforeValidator(_lower)]
OneOrMore = Annotated[list[T], BeforeValidator(_listed, json_schema_input_type=list[str] | str)]
RepoPath = Annotated[str, AfterValidator(_inside_repository)]
RepoFolder = Annotated[str, AfterValidator(_repository_folder)]
CodeRef = Annotated[str, AfterValidator(_code_ref)]
Name = Annotated[str, AfterValidator(_name)]
Label = Annotated[AnyCase[str], AfterValidator(_label)]
Text = Annotated[str, Field(pattern=r"\S")]
Amount = Annotated[float, Field(ge=0)]
Size = Annotated[int, Field(ge=0, lt=2**31)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, data: Any) -> Any:
        """Gives a null key its default, as when all of its entries are commented out."""
        if isinstance(data, dict):
            return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}
        return {} if data is None else data
