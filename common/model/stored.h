#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "common/model/journal.h"

namespace allstop {

// A record that a core keeps both in memory and in its store. Anyone may read it, but the only way
// to change it is Edit, which marks it for the journal's next write. So no change can go unsaved.
//
// It may be moved or destroyed at any time. A change that is marked is written all the same, and
// only Erase takes the record out of the store.
template <typename Record>
class Stored {
 public:
  // Whether the store should have the record. One that it should not have is deleted there.
  using IsKept = bool (*)(const Record&);

  // This writes nothing: `record` is what the store has, or else it is stored with the first Edit.
  explicit Stored(std::string key, Record record = {}, IsKept is_kept = nullptr)
      : key_(std::move(key)),
        record_(std::make_shared<Record>(std::move(record))),
        is_kept_(is_kept) {}

  Stored(Stored&&) noexcept = default;
  Stored& operator=(Stored&&) noexcept = default;

  const Record& operator*() const { return *record_; }
  const Record* operator->() const { return record_.get(); }

  // The record is serialised only when the write starts, so the caller may go on changing it until
  // the present event has been handled, and must not keep the reference for longer.
  Record& Edit(Journal& journal) {
    journal.PutLater(key_, MakeSerializer());
    revision_ = journal.latest();
    return *record_;
  }

  // For a change that may be lost in a crash. It goes with the next write, but causes none, and
  // leaves the revision as it is.
  Record& EditLazily(Journal& journal) {
    journal.PutLazily(key_, MakeSerializer());
    return *record_;
  }

  // The record can still be read afterwards, and another Edit stores it again.
  void Erase(Journal& journal) {
    journal.Delete(key_);
    revision_ = journal.latest();
  }

  // Covers the last Edit or Erase.
  Revision revision() const { return revision_; }

 private:
  Journal::Serializer MakeSerializer() const {
    return [record = record_, is_kept = is_kept_]() -> std::optional<std::string> {
      if (is_kept != nullptr && !is_kept(*record)) return std::nullopt;
      return record->SerializeAsString();
    };
  }

  std::string key_;
  // Shared with the journal while a change waits for its write.
  std::shared_ptr<Record> record_;
  IsKept is_kept_;
  Revision revision_ = 0;
};

}  // namespace allstop
