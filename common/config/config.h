#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "common/base/status.h"

namespace allstop {

// One table of a TOML file. A getter that meets a bad value notes the error and returns its
// fallback, so a reader asks for every key that it knows and then calls Finish once.
//
// Copies share their file. Not thread-safe.
class Config {
 public:
  static absl::StatusOr<Config> Load(const std::string& path);
  // `path` is for messages, and for resolving relative paths.
  static absl::StatusOr<Config> Parse(absl::string_view text, const std::string& path);

  bool Has(const std::string& key) const;

  // Notes an error unless the key is there. Returns *this.
  const Config& Require(const std::string& key) const;

  std::string String(const std::string& key, const std::string& fallback = "") const;
  // One of `choices`, whatever its letter case in the file.
  std::string Choice(const std::string& key, const std::vector<std::string>& choices,
                     const std::string& fallback = "") const;
  // Absolute. A relative path counts from the file's directory.
  std::string Path(const std::string& key, const std::string& fallback = "") const;
  // "host:port".
  std::string HostPort(const std::string& key, const std::string& fallback = "") const;
  // One of those, or a list that is not empty. Repeats are dropped.
  std::vector<std::string> HostPorts(const std::string& key) const;
  std::vector<std::string> Strings(const std::string& key) const;
  // A program and its arguments. A program with a '/' in its name is a Path.
  std::vector<std::string> Program(const std::string& key) const;
  int64_t Integer(const std::string& key, int64_t fallback, int64_t min, int64_t max) const;
  bool Boolean(const std::string& key, bool fallback) const;
  // Above zero.
  absl::Duration Duration(const std::string& key, absl::Duration fallback) const;

  // Empty if the file has no such table.
  Config Table(const std::string& key) const;
  std::vector<std::string> Keys() const;

  // Notes `status`, if it is an error, against the key's line.
  void Check(const std::string& key, const absl::Status& status) const;

  // The file's first error. A key that nothing has asked for is one.
  absl::Status Finish() const;

 private:
  struct File;
  struct Section;

  explicit Config(std::shared_ptr<const Section> section) : section_(std::move(section)) {}

  std::shared_ptr<const Section> section_;
};

// `text` as a TOML string, with its quotes.
std::string TomlString(absl::string_view text);
std::string TomlStrings(const std::vector<std::string>& texts);

}  // namespace allstop
