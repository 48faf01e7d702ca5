#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "absl/time/time.h"

namespace allstop {

// An ordered map of values that are much alike and seldom read. Neighbours are compressed together.
class Shelf {
 public:
  struct Entry {
    std::string value;
    // Unset for a value that will never expire.
    std::optional<absl::Time> aging_since;
  };
  using Entries = std::map<std::string, Entry>;

  // Replaces the entries that have the same keys.
  void Put(Entries entries);

  std::optional<std::string> Find(const std::string& key) const;

  // Both go in the order of the keys, until `visit` returns false.
  void ForEachAfter(const std::string& key,
                    const std::function<bool(const std::string&, const std::string&)>& visit) const;
  void ForEachAgingBy(absl::Time time, const std::function<bool(const std::string&)>& visit) const;

 private:
  struct Compressed {
    explicit Compressed(const std::string& text);
    std::string Expand() const;

    size_t size;
    std::string bytes;
  };

  struct Block {
    std::string first_key;
    absl::Time oldest;
    Compressed entries;
  };

  static Entries Open(const Block& block);
  void AddBlocks(Entries entries);
  std::string ValueOf(const std::string& key, Entry entry) const;

  // By their last key.
  std::map<std::string, Block> blocks_;
  // Kept apart, so that their neighbours stay quick to read.
  std::map<std::string, Compressed> large_values_;
  // The block that Find last opened, since neighbours are often looked up together.
  mutable Entries last_opened_;
};

}  // namespace allstop
