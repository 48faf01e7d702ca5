"""Holds the product's includes to the dependencies that its folders' CMakeLists.txt declare.

It also refuses a cycle between files or between folders, a program that depends on another, a core
that depends on anything with I/O, and a file in common/ that only one program uses.
"""

import graphlib
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

TOP_FOLDERS = ("agent", "cli", "common", "head")
PURE_FOLDERS = {"common/base", "common/model"}

# The start of a header's name, and what a folder has to link in order to include it.
LIBRARIES = {
    "CLI/": "CLI11::CLI11",
    "curl/": "CURL::libcurl",
    "dlfcn.h": "${CMAKE_DL_LIBS}",
    "event2/": "deps::libevent",
    "grpc": "deps::grpc",
    "nlohmann/": "nlohmann_json::nlohmann_json",
    "openssl/": "OpenSSL::SSL",
    "spdlog/": "deps::spdlog",
    "sqlite3.h": "SQLite::SQLite3",
    "toml++/": "deps::toml",
    "zlib.h": "ZLIB::ZLIB",
}

CALL = re.compile(r"^allstop_(library|program)\(([^)]*)\)", re.MULTILINE)
INCLUDE = re.compile(r'^#include ["<](.+?)[">]', re.MULTILINE)

Graph = dict[str, set[str]]


@dataclass
class Folder:
    is_program: bool
    uses: set[str]
    links: set[str]


def read_folders(root: Path) -> dict[str, Folder]:
    folders = {}
    for top in TOP_FOLDERS:
        for path in (root / top).rglob("CMakeLists.txt"):
            if call := CALL.search(path.read_text()):
                before_links, _, links = call[2].partition("LINKS")
                uses = before_links.partition("USES")[2]
                folders[str(path.parent.relative_to(root))] = Folder(
                    call[1] == "program", set(uses.split()), set(links.split())
                )
    return folders


def read_includes(root: Path) -> Graph:
    return {
        str(path.relative_to(root)): set(INCLUDE.findall(path.read_text()))
        for top in TOP_FOLDERS
        for path in sorted((root / top).rglob("*"))
        if path.suffix in (".cc", ".h")
    }


def reach(graph: Graph, starts: Iterable[str]) -> set[str]:
    found: set[str] = set()
    waiting = list(starts)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += graph.get(name, ())
    return found


def cycles(graph: Graph) -> Iterator[str]:
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield "a cycle: " + " -> ".join(reversed(error.args[1]))


def top_of(path: str) -> str:
    return path.partition("/")[0]


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def module_of(path: str) -> str:
    """A source and its header count as one."""
    return path.rpartition(".")[0]


def check_folders(folders: dict[str, Folder], uses: Graph) -> Iterator[str]:
    yield from cycles(uses)
    for name, folder in sorted(folders.items()):
        is_pure = "core" in name.split("/") or name in PURE_FOLDERS
        if is_pure and folder.links:
            yield f"{name} must do no I/O, but links {' '.join(sorted(folder.links))}"
        for used in sorted(folder.uses):
            if used not in folders or folders[used].is_program:
                yield f"{name} uses {used}, which is no library of ours"
            elif top_of(used) not in (top_of(name), "common"):
                yield f"{name} uses {used}, but what they share belongs in common/"
            elif is_pure and used not in PURE_FOLDERS and "core" not in used.split("/"):
                yield f"{name} must do no I/O, but uses {used}"


def check_includes(folders: dict[str, Folder], uses: Graph, includes: Graph) -> Iterator[str]:
    for path, headers in includes.items():
        name = folder_of(path)
        if name not in folders:
            yield f"{path} is in a folder whose CMakeLists.txt makes no target"
            continue
        allowed = reach(uses, [name])
        for header in sorted(headers):
            if top_of(header) in (*TOP_FOLDERS, "tests") and folder_of(header) not in allowed:
                yield f"{path} includes {header}, but {name} does not use {folder_of(header)}"
            for start, library in LIBRARIES.items():
                if header.startswith(start) and library not in folders[name].links:
                    yield f"{path} includes {header}, but {name} does not link {library}"


def check_modules(folders: dict[str, Folder], uses: Graph, includes: Graph) -> Iterator[str]:
    modules: Graph = {}
    for path, headers in includes.items():
        ours = {module_of(header) for header in headers if top_of(header) in TOP_FOLDERS}
        modules.setdefault(module_of(path), set()).update(ours - {module_of(path)})
    yield from cycles(modules)

    programs = []
    for name, folder in folders.items():
        if folder.is_program:
            below = [each for each in folders if f"{each}/".startswith(f"{name}/")]
            own = {used for used in reach(uses, below) if top_of(used) != "common"}
            programs.append(reach(modules, [each for each in modules if folder_of(each) in own]))
    for module in modules:
        if top_of(module) == "common" and sum(module in program for program in programs) < 2:
            yield f"{module} is in common/, but fewer than two programs use it"


def findings(root: Path) -> list[str]:
    folders = read_folders(root)
    uses = {name: folder.uses for name, folder in folders.items()}
    includes = read_includes(root)
    return [
        *check_folders(folders, uses),
        *check_includes(folders, uses, includes),
        *check_modules(folders, uses, includes),
    ]


if __name__ == "__main__":
    found = findings(Path(__file__).resolve().parent.parent)
    for finding in found:
        print(f"layers: {finding}")
    sys.exit(bool(found))
