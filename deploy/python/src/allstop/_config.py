"""The CLI's client.toml. Keys that only the CLI needs are ignored, as are unknown ones."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from allstop._errors import ConfigError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# The CLI's own limits.
_LIMIT_MIB = 1
_MOST_DEPTH = 32
# Comments and the four kinds of string, which may hold anything, and else the marks of nesting.
_TOKEN = re.compile(
    r"#[^\n]*"
    r'|"{3}(?:\\.?|[^\\])*?(?:"{3,}|\Z)|"(?:\\.?|[^\\"])*"?'
    r"|'{3}.*?(?:'{3,}|\Z)|'[^']*'?"
    r"|[][{}.,=\n]",
    re.DOTALL,
)


class Tls(NamedTuple):
    ca: bytes
    key: bytes
    cert: bytes


@dataclass(frozen=True)
class Config:
    heads: list[str]
    agents: list[str]
    cache_dir: Path | None
    ca: Path
    key: Path
    cert: Path

    def read_tls(self) -> Tls:
        return Tls(_read_pem(self.ca), _read_pem(self.key), _read_pem(self.cert))


def is_address(text: str) -> bool:
    match = re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+\]):(\d{1,5})", text, re.ASCII)
    return match is not None and 0 < int(match[1]) < 65536


def load_config(given: str | os.PathLike[str] | None) -> Config:
    path = Path(os.path.abspath(given or _locate()))
    try:
        content = _read(path).decode("utf-8-sig")
        _check_depth(content, path)
        table = tomllib.loads(content)
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text; save it with that encoding") from None
    except ValueError as error:  # Bad TOML, or a number too long for Python.
        raise ConfigError(f"{path}: {error}") from None

    def text(key: str, value: object) -> str:
        if value is None:
            raise ConfigError(f"{path}: the key {key} is missing")
        if not isinstance(value, str) or not value.strip() or "\0" in value:
            raise ConfigError(f"{path}: {key}: expected text in quotes, not empty")
        return value.strip()

    def address(key: str, value: object) -> str:
        if not is_address(found := text(key, value)):
            raise ConfigError(f"{path}: {key}: {found!r} is not an address; write it as host:port")
        return found

    def file(key: str, value: object) -> Path:
        return Path(os.path.normpath(path.parent / text(key, value)))

    heads = table.get("head")
    if heads == []:
        raise ConfigError(f"{path}: head: the list is empty")
    agents, tls = table.get("agents", []), table.get("tls", {})
    if not isinstance(agents, list):
        raise ConfigError(f'{path}: agents: expected a list such as ["a:1", "b:1"]')
    if not isinstance(tls, dict):
        raise ConfigError(f"{path}: tls: expected a table")
    return Config(
        heads=[address("head", head) for head in (heads if isinstance(heads, list) else [heads])],
        agents=[address("agents", agent) for agent in agents],
        cache_dir=file("cache_dir", table["cache_dir"])
        if "cache_dir" in table
        else _user_directory("XDG_CACHE_HOME", ".cache"),
        ca=file("tls.ca", tls.get("ca")),
        key=file("tls.key", tls.get("key")),
        cert=file("tls.cert", tls.get("cert")),
    )


def _locate() -> Path:
    if named := os.environ.get("ALLSTOP_CONFIG"):
        return Path(named)
    for directory in (_user_directory("XDG_CONFIG_HOME", ".config"), Path("/etc/allstop")):
        if directory and os.path.exists(directory / "client.toml"):
            return directory / "client.toml"
    raise ConfigError(
        "no config file; set ALLSTOP_CONFIG to the client.toml that `allstop local up` or "
        "`allstop init` wrote"
    )


def _user_directory(variable: str, below_home: str) -> Path | None:
    if base := os.environ.get(variable):
        return Path(base, "allstop")
    home = os.environ.get("HOME")
    return Path(home, below_home, "allstop") if home else None


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read((_LIMIT_MIB << 20) + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > _LIMIT_MIB << 20:
        raise ConfigError(f"{path}: the file is larger than the limit of {_LIMIT_MIB} MiB")
    return content


def _check_depth(content: str, path: Path) -> None:
    # tomllib recurses into brackets, and a dotted key costs it the square of its length.
    parts, brackets = 1, 0
    for match in _TOKEN.finditer(content):
        mark = match[0]
        parts = 1 if mark in ("\n", "=", ",") else parts + (mark == ".")
        brackets += (mark in ("[", "{")) - (mark in ("]", "}"))
        if max(parts, brackets) > _MOST_DEPTH:
            line = 1 + content.count("\n", 0, match.start())
            raise ConfigError(
                f"{path}:{line}: this is nested deeper than the limit of {_MOST_DEPTH} levels"
            )


def _read_pem(path: Path) -> bytes:
    # gRPC would take an empty CA to mean the system's, and abort on an empty certificate.
    if b"-----BEGIN " not in (content := _read(path)):
        raise ConfigError(f"{path} is not a PEM file")
    return content
