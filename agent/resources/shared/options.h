// Reading the options of the programs that shims stand in front of. Nothing here does I/O.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "common/os/subprocess.h"

namespace allstop::resources {

// Whether a list, with spaces between its words, has this one.
bool In(absl::string_view word, absl::string_view words);
bool AnyIn(const Argv& arguments, absl::string_view words);

// Empty if it is not set.
std::string Variable(const Environment& environment, const std::string& name);

// Only the options that take no word after them are listed. New releases mostly add the other kind.
struct Syntax {
  absl::string_view letters;
  absl::string_view words;
  // Letters that take the rest of their word, and no more.
  absl::string_view greedy_letters = "";
  bool abbreviations = false;
};

// Whether a long option that is not known here takes no word after it. Releases and plugins
// add such options, and one that was thought to take a word would hide where the command begins.
using IsSwitch = std::function<bool(const std::string& name)>;

struct Option {
  // Without its dashes.
  std::string name;
  std::string value = "true";
  // The index after it and its value, or 0 if that is missing.
  size_t end = 0;
};

class Options {
 public:
  // Reads from arguments[at] up to the first operand, and leaves `at` there.
  Options(const Syntax& syntax, const Argv& arguments, size_t& at,
          const IsSwitch& is_switch = nullptr);

  const std::vector<Option>& all() const { return all_; }

  // The last value under any of the names, or empty.
  std::string Value(absl::string_view names) const;

  bool On(absl::string_view names) const { return !Value(names).empty() && !Off(names); }
  bool Off(absl::string_view names) const { return In(Value(names), "false False FALSE f F 0"); }

 private:
  // These return whether the option's value is in the next word.
  bool ReadLong(const Syntax& syntax, absl::string_view word);
  bool ReadShort(const Syntax& syntax, absl::string_view word);

  std::vector<Option> all_;
};

}  // namespace allstop::resources
