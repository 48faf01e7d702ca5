"""tests/layers.py, on small made-up trees."""

import runpy

import pytest
from support.harness import ROOT

findings = runpy.run_path(ROOT / "tests/layers.py")["findings"]


def library(uses="", links=""):
    return f"allstop_library(USES {uses}\n  LINKS {links})\n"


def program(name, uses):
    return f"allstop_program({name} USES {uses})\n"


def includes(*headers):
    return "".join(f'#include "{header}"\n' for header in headers)


# Two programs that share common/base. The head reaches it only through its other folders.
CLEAN = {
    "common/base/CMakeLists.txt": library(),
    "common/base/status.h": "#include <string>\n",
    "common/base/status.cc": includes("common/base/status.h"),
    "head/core/CMakeLists.txt": library("common/base"),
    "head/core/jobs.h": includes("common/base/status.h"),
    "head/store/CMakeLists.txt": library("head/core", links="SQLite::SQLite3"),
    "head/store/store.h": "#include <sqlite3.h>\n" + includes("head/core/jobs.h"),
    "head/CMakeLists.txt": program("allstop-head", "head/store"),
    "head/main.cc": includes("head/store/store.h", "common/base/status.h"),
    "cli/CMakeLists.txt": program("allstop", "common/base"),
    "cli/main.cc": includes("common/base/status.h"),
}


@pytest.fixture
def check(tmp_path):
    """check(files) gives the findings in the clean tree with those files added or replaced."""

    def write_and_check(files):
        for name, text in (CLEAN | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return findings(tmp_path)

    return write_and_check


def members(cycle):
    """A cycle may be reported from any of its members."""
    assert cycle.startswith("a cycle: ")
    return set(cycle.removeprefix("a cycle: ").split(" -> "))


def test_a_clean_tree_has_no_findings(check):
    assert check({}) == []


def test_a_cycle_between_folders(check):
    files = {
        "head/a/CMakeLists.txt": library("head/b"),
        "head/b/CMakeLists.txt": library("head/a"),
    }
    [cycle] = check(files)
    assert members(cycle) == {"head/a", "head/b"}


def test_a_cycle_between_files_counts_a_source_and_its_header_as_one(check):
    files = {
        "head/core/jobs.cc": includes("head/core/jobs.h", "head/core/nodes.h"),
        "head/core/nodes.h": includes("head/core/jobs.h"),
    }
    [cycle] = check(files)
    assert members(cycle) == {"head/core/jobs", "head/core/nodes"}


@pytest.mark.parametrize("folder", ["head/core", "head/core/jobs", "common/base", "common/model"])
def test_a_pure_folder_links_nothing(check, folder):
    uses = "common/base" if folder == "head/core" else ""
    files = {f"{folder}/CMakeLists.txt": library(uses, links="CURL::libcurl")}
    assert check(files) == [f"{folder} must do no I/O, but links CURL::libcurl"]


def test_a_core_uses_only_pure_folders(check):
    files = {
        "common/os/CMakeLists.txt": library(),
        "head/core/jobs/CMakeLists.txt": library(),
        "head/core/CMakeLists.txt": library("common/base common/os head/core/jobs"),
    }
    assert check(files) == ["head/core must do no I/O, but uses common/os"]


@pytest.mark.parametrize("used", ["head", "head/missing"])
def test_only_a_library_can_be_used(check, used):
    files = {"head/api/CMakeLists.txt": library(used)}
    assert check(files) == [f"head/api uses {used}, which is no library of ours"]


def test_a_program_does_not_use_the_folders_of_another(check):
    files = {"cli/CMakeLists.txt": program("allstop", "common/base head/store")}
    assert check(files) == ["cli uses head/store, but what they share belongs in common/"]


def test_each_file_belongs_to_a_target(check):
    assert check({"head/stray/file.cc": ""}) == [
        "head/stray/file.cc is in a folder whose CMakeLists.txt makes no target"
    ]


@pytest.mark.parametrize("folder", ["head/store", "cli", "tests/sim"])
def test_an_include_needs_its_folder_to_be_used(check, folder):
    assert check({"head/core/nodes.h": includes(f"{folder}/file.h")}) == [
        f"head/core/nodes.h includes {folder}/file.h, but head/core does not use {folder}"
    ]


def test_a_library_has_to_be_linked_by_the_folder_that_includes_it(check):
    assert check({"head/backup.cc": "#include <sqlite3.h>\n"}) == [
        "head/backup.cc includes sqlite3.h, but head does not link SQLite::SQLite3"
    ]


@pytest.mark.parametrize("users", [[], ["cli/list.cc"], ["head/run.cc", "head/core/nodes.h"]])
def test_what_fewer_than_two_programs_use_is_not_common(check, users):
    files = {"common/base/table.h": ""} | dict.fromkeys(users, includes("common/base/table.h"))
    assert check(files) == ["common/base/table is in common/, but fewer than two programs use it"]


def test_a_program_uses_what_its_common_files_include(check):
    files = {
        "common/base/table.h": "",
        "common/base/status.cc": includes("common/base/status.h", "common/base/table.h"),
    }
    assert check(files) == []
