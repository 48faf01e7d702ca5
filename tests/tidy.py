"""Runs clang-tidy on those of the given sources that have been built since they last passed.

About 11 s of the time for one source go into the headers of protobuf and Abseil, so many are
joined into one unit. They are pasted, not included: some checks look only at the main file. A
source is never failed for its company. One that is at fault in a unit is tried again apart.

Removing build/tidy makes it start afresh.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
STAMPS = ROOT / "build/tidy"
LARGEST_UNIT = 20

# By default the analyzer does not start at a function that it has entered from another, so what it
# finds would depend on the unit. With a start at every function, each needs a smaller budget.
ANALYZER = ["-analyzer-inlining-mode=all", "-analyzer-config", "max-nodes=20000"]

PRECOMPILED = re.compile(r"-include \S+/cmake_pch\.hxx")
UNITY_MEMBER = re.compile(r'^#include "(.+)"$', re.MULTILINE)
ERROR = re.compile(r"^(.+?):(\d+):\d+: error: ", re.MULTILINE)
UNNAMED_NAMESPACE = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.MULTILINE | re.DOTALL)
DEFINITION = re.compile(
    r"^(?:(?:class|struct|enum class|enum) (\w+)|\w[\w:<>,*& ]* (\w+)(?:[(\[{;]| =))", re.MULTILINE
)


@dataclass
class Source:
    path: Path
    text: str
    flags: list[str]
    object_file: Path

    @property
    def stamp(self) -> Path:
        return STAMPS / self.path.relative_to(ROOT)

    def configs(self) -> list[Path]:
        folders = [folder for folder in self.path.parents if folder.is_relative_to(ROOT)]
        return [path for folder in folders if (path := folder / ".clang-tidy").exists()]

    def has_passed(self) -> bool:
        inputs = [self.path, self.object_file, Path(__file__), *self.configs()]
        try:
            return all(self.stamp.stat().st_mtime > path.stat().st_mtime for path in inputs)
        except FileNotFoundError:
            return False

    def private_names(self) -> set[str]:
        """A guess at what another source may define too. A wrong one only costs time."""
        private = "".join(UNNAMED_NAMESPACE.findall(self.text))
        names = {kind or other for kind, other in DEFINITION.findall(private)}
        return names | set(re.findall(r"^int (main)\(", self.text, re.MULTILINE))


Unit = list[Source]


@dataclass
class Verdict:
    passed: Unit = field(default_factory=list)
    again: list[Unit] = field(default_factory=list)
    findings: str = ""


def load(paths: list[str]) -> list[Source]:
    database = json.loads((ROOT / "build/compile_commands.json").read_text())
    entries: dict[Path, dict[str, str]] = {}
    for entry in database:
        compiled = Path(entry["file"])
        members = UNITY_MEMBER.findall(compiled.read_text()) if compiled.match("Unity/*") else []
        entries |= {Path(path).resolve(): entry for path in members or [compiled]}
    sources = []
    for path in sorted({Path(path).resolve() for path in paths}):
        if path not in entries:
            sys.exit(f"tidy: the build does not compile {path}")
        words = shlex.split(entries[path]["command"])
        output = words.index("-o")
        object_file = Path(entries[path]["directory"], words[output + 1])
        # Without the precompiled header, so that an include which a source lacks is an error.
        flags = shlex.split(PRECOMPILED.sub("", shlex.join(words[1:output])))
        sources.append(Source(path, path.read_text() + "\n", flags, object_file))
    return sources


def join(sources: list[Source]) -> list[Unit]:
    """Puts each source into the first unit that suits it. Neighbours share the most headers."""
    size = min(LARGEST_UNIT, -(-len(sources) // cores()))
    units: list[tuple[object, set[str], Unit]] = []
    for source in sources:
        # A unit is linted under the top folder's config, so a source with another stays alone.
        kind = (source.path.suffix, source.flags) if len(source.configs()) == 1 else source.path
        names = source.private_names()
        for unit_kind, taken, unit in units:
            if kind == unit_kind and len(unit) < size and not names & taken:
                unit.append(source)
                taken |= names
                break
        else:
            units.append((kind, names, [source]))
    return [unit for _, _, unit in units]


def clang_tidy(path: Path, flags: list[str]) -> str:
    """Returns the findings."""
    analyzer = [word for option in ANALYZER for word in ("-Xclang", option)]
    result = subprocess.run(
        ["clang-tidy", "--quiet", path, "--", *flags, *analyzer, "-ferror-limit=0"],
        capture_output=True,
        text=True,
        errors="replace",
    )
    if result.returncode == 0:
        return ""
    return result.stdout or f"{result.stderr}clang-tidy exited with {result.returncode} on {path}\n"


def check(unit: Unit) -> Verdict:
    if len(unit) == 1:
        findings = clang_tidy(unit[0].path, unit[0].flags)
        return Verdict(findings=findings) if findings else Verdict(passed=unit)

    with tempfile.NamedTemporaryFile("w", dir=STAMPS, suffix=unit[0].path.suffix) as joined:
        joined.write("".join(source.text for source in unit))
        joined.flush()
        findings = clang_tidy(Path(joined.name), unit[0].flags)
    if not findings:
        return Verdict(passed=unit)

    origins = [(source, n + 1) for source in unit for n in range(source.text.count("\n"))]
    errors = ERROR.findall(findings)
    at_fault = {origins[int(line) - 1][0].path for path, line in errors if path == joined.name}
    blamed = [source for source in unit if source.path in at_fault]
    rest = [source for source in unit if source.path not in at_fault]
    if not errors or "[clang-diagnostic-" in findings:
        # What does not compile is not analyzed, so nothing has passed.
        half = len(unit) // 2
        return Verdict(again=[blamed, rest] if blamed and rest else [unit[:half], unit[half:]])
    if all(path == joined.name for path, _ in errors):
        return Verdict(passed=rest, again=[[source] for source in blamed])

    # A header is at fault, and trying each source would only say so many times.
    def origin(place: re.Match[str]) -> str:
        source, line = origins[int(place[1]) - 1]
        return f"{source.path}:{line}"

    return Verdict(findings=re.sub(re.escape(joined.name) + r":(\d+)", origin, findings))


def cores() -> int:
    return len(os.sched_getaffinity(0))


def main(paths: list[str]) -> int:
    STAMPS.mkdir(parents=True, exist_ok=True)
    units = join([source for source in load(paths) if not source.has_passed()])
    units.sort(key=lambda unit: -sum(len(source.text) for source in unit))
    failed = False
    with ThreadPoolExecutor(cores()) as pool:
        running = {pool.submit(check, unit) for unit in units}
        while running:
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for verdict in (future.result() for future in done):
                for source in verdict.passed:
                    source.stamp.parent.mkdir(parents=True, exist_ok=True)
                    source.stamp.touch()
                running |= {pool.submit(check, unit) for unit in verdict.again}
                print(verdict.findings, end="", flush=True)
                failed |= bool(verdict.findings)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
