// Runs transcripts, and compares what the cores do with what the files say. See ../README.md.
#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "tests/transcripts/runner/scene.h"

namespace allstop::transcripts {
namespace {

namespace fs = std::filesystem;

constexpr char kIndent[] = "    ";

// A line that starts in the first column, and the indented lines below it.
struct Step {
  int line_number = 0;
  std::string text;
  Lines expected;
  Lines actual;
};

std::vector<Step> Read(const fs::path& path) {
  std::vector<Step> steps;
  std::ifstream file(path);
  int number = 0;
  for (std::string line; std::getline(file, line);) {
    ++number;
    if (line.starts_with(kIndent) && !steps.empty()) {
      steps.back().expected.push_back(line.substr(sizeof(kIndent) - 1));
    } else {
      steps.push_back({number, line});
    }
  }
  return steps;
}

// Fills in what each step really does.
absl::Status Play(std::vector<Step>& steps) {
  std::unique_ptr<Scene> scene;
  for (Step& step : steps) {
    if (step.text.empty() || step.text.starts_with('#')) continue;
    if (scene == nullptr) {
      const std::string core = Command(step.text).Word();
      if (core != "head" && core != "agent") break;
      scene = core == "head" ? NewHeadScene() : NewAgentScene();
    }
    const absl::StatusOr<Lines> lines = scene->Run(Command(step.text));
    if (!lines.ok()) return Invalid(step.line_number, ": ", lines.status().message());
    step.actual = *lines;
  }
  return scene == nullptr ? Invalid("1: start with `head` or `agent`") : absl::OkStatus();
}

void ShowDiff(const fs::path& path, const Step& step) {
  std::cout << path.string() << ":" << step.line_number << ": " << step.text << "\n";
  const auto [gone, come] = std::ranges::mismatch(step.expected, step.actual);
  for (auto line = step.expected.begin(); line != step.expected.end(); ++line) {
    std::cout << (line < gone ? "    " : "  - ") << *line << "\n";
  }
  for (auto line = come; line != step.actual.end(); ++line) std::cout << "  + " << *line << "\n";
}

bool Rewrite(const fs::path& path, const std::vector<Step>& steps) {
  std::ofstream file(path);
  for (const Step& step : steps) {
    file << step.text << "\n";
    for (const std::string& line : step.actual) file << kIndent << line << "\n";
  }
  return file.flush().good();
}

bool Passes(const fs::path& path, bool rewrite) {
  std::vector<Step> steps = Read(path);
  if (const absl::Status status = Play(steps); !status.ok()) {
    std::cout << path.string() << ":" << status.message() << "\n";
    return false;
  }
  bool same = true;
  for (const Step& step : steps) {
    if (step.expected == step.actual) continue;
    same = false;
    if (!rewrite) ShowDiff(path, step);
  }
  return same || (rewrite && Rewrite(path, steps));
}

int Main(std::vector<std::string> arguments) {
  const bool rewrite = std::erase(arguments, "--rewrite") > 0;
  std::set<fs::path> paths;
  for (const std::string& argument : arguments) {
    if (!fs::is_directory(argument)) {
      paths.insert(argument);
      continue;
    }
    for (const auto& entry : fs::recursive_directory_iterator(argument)) {
      if (entry.path().extension() == ".transcript") paths.insert(entry.path());
    }
  }
  if (paths.empty() || !std::ranges::all_of(paths, [](auto& path) { return fs::exists(path); })) {
    std::cerr << "usage: run_transcripts [--rewrite] FILE-OR-FOLDER...\n";
    return 2;
  }
  size_t passed = 0;
  for (const fs::path& path : paths) passed += Passes(path, rewrite) ? 1 : 0;
  std::cout << passed << " of " << paths.size() << " transcripts pass\n";
  return passed == paths.size() ? 0 : 1;
}

}  // namespace
}  // namespace allstop::transcripts

int main(int argc, char** argv) { return allstop::transcripts::Main({argv + 1, argv + argc}); }
