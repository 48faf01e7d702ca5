#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "allstop/v1/node.pb.h"

namespace allstop::transcripts {

// One line of a transcript: words, and options of the form KEY=VALUE. Each method takes what it
// reads out of the line. One that finds nothing to take returns a harmless value, and Finish fails.
class Command {
 public:
  explicit Command(absl::string_view line);

  // These take the next word.
  std::string Word();
  std::string OneOf(std::initializer_list<absl::string_view> choices);
  std::vector<std::string> Nodes();
  absl::Duration Duration();

  // These take a word from anywhere in the line, if it is there.
  bool Flag(absl::string_view word);
  std::string Option(const std::string& key, const std::string& fallback = "");
  int Number(const std::string& key, int fallback);
  absl::Duration Duration(const std::string& key, absl::Duration fallback);
  // The options fallback, scope and lease, which are as for `allstop set`.
  v1::FallbackPolicy Policy();

  // Fails if something was wrong, or is left over.
  absl::Status Finish() const;

 private:
  template <typename T>
  T OrNoteError(absl::StatusOr<T> parsed);

  std::vector<std::string> words_;
  absl::Status status_;
};

}  // namespace allstop::transcripts
