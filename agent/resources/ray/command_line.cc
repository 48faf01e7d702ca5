#include "agent/resources/ray/command_line.h"

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "common/base/find.h"

namespace allstop::resources {
namespace {

constexpr Syntax kRay = {"v", "help no-wait verbose version"};

}  // namespace

std::optional<RaySubmission> RaySubmission::Read(const Argv& arguments) {
  size_t at = 0;
  for (const char* word : {"job", "submit"}) {
    if (Options(kRay, arguments, at).On("help version")) return std::nullopt;
    if (at == arguments.size() || arguments[at++] != word) return std::nullopt;
  }
  RaySubmission line;
  line.arguments_ = arguments;
  line.start_ = at;
  // Up to "--", ray also takes options from among the words of the entrypoint.
  for (; at < arguments.size(); ++at) {
    const Options options(kRay, arguments, at);
    for (const Option& option : options.all()) line.options_[option.name] = option;
    if (arguments[at - 1] == "--") break;
  }
  if (line.options_.contains("help")) return std::nullopt;
  return line;
}

std::string RaySubmission::Value(const std::string& name) const {
  const Option* option = Find(options_, name);
  return option == nullptr ? "" : option->value;
}

Argv RaySubmission::Marked(const std::string& members) const {
  Argv marked = arguments_;
  const auto insert = [&](size_t place, const std::string& word) {
    marked.insert(marked.begin() + static_cast<int>(place), word);
  };
  const Option* given = Find(options_, "metadata-json");
  absl::string_view rest = given == nullptr ? "{}" : absl::StripAsciiWhitespace(given->value);
  // What is no object is left for ray to refuse. Of two values, the last one counts.
  if (absl::ConsumePrefix(&rest, "{")) {
    const char* comma = absl::StripAsciiWhitespace(rest) == "}" ? "" : ",";
    insert(given == nullptr ? start_ : given->end,
           absl::StrCat("--metadata-json={", members, comma, rest));
  }
  if (!options_.contains("runtime-env") && !options_.contains("runtime-env-json") &&
      !options_.contains("working-dir")) {
    insert(start_, R"(--runtime-env-json={"env_vars":{"ALLSTOP_RAY_JOB":"1"}})");
  }
  return marked;
}

}  // namespace allstop::resources
