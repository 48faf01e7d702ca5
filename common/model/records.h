// What a store holds: ordered keys, with protobuf messages as values. A key is UTF-8 text without
// control characters.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace allstop {

// Raised when an older release would misread what a newer one stores. A store of an older format is
// read as it is, and its first write raises it.
inline constexpr int kStoreFormat = 2;
inline constexpr int kOldestStoreFormat = 1;

// Records below this prefix are never loaded as a whole, so there may be any number of them.
inline constexpr char kHistoryPrefix[] = "history/";

using Records = std::map<std::string, std::string>;

// A key without a value is deleted.
using Changes = std::map<std::string, std::optional<std::string>>;

// The first key that can follow `key`.
inline std::string KeyAfter(const std::string& key) { return key + '\1'; }

// The first key after all that begin with `prefix`, which ends in '/'.
inline std::string EndOfPrefix(std::string prefix) {
  ++prefix.back();
  return prefix;
}

// From `begin` up to, but without, `end`. By default that is every key.
struct KeyRange {
  static KeyRange Only(const std::string& key) { return {key, KeyAfter(key)}; }
  static KeyRange Below(const std::string& prefix) { return {prefix, EndOfPrefix(prefix)}; }

  bool operator==(const KeyRange&) const = default;

  std::string begin;
  std::string end = "\xff";
};

// A read of a store. It stops once it has reached either bound, so its last record may take it
// beyond `most_bytes`.
struct Query {
  static Query Everything() { return {{KeyRange()}}; }
  static Query AllButHistory() {
    return {{{.end = kHistoryPrefix}, {.begin = EndOfPrefix(kHistoryPrefix)}}};
  }

  bool operator==(const Query&) const = default;

  // In ascending order, and without overlaps.
  std::vector<KeyRange> ranges;
  size_t most_records = SIZE_MAX;
  size_t most_bytes = SIZE_MAX;
};

// The answer to a query.
struct Page {
  // For a store, which offers the records in order until this returns false.
  bool Add(const Query& query, std::string key, std::string value) {
    if (records.size() >= query.most_records || bytes >= query.most_bytes) {
      resume_at = std::move(key);
      return false;
    }
    bytes += key.size() + value.size();
    records.emplace_hint(records.end(), std::move(key), std::move(value));
    return true;
  }

  Records records;
  size_t bytes = 0;
  // The first key that a bound has left out. The page says nothing about it or any later one.
  std::optional<std::string> resume_at;
};

}  // namespace allstop
