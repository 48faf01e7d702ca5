#include "common/model/shelf.h"

#include <zlib.h>

#include "allstop/internal/v1/shelf.pb.h"
#include "common/base/find.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/base/time.h"

namespace allstop {
namespace {

// A block is split when both pieces can have this much.
constexpr size_t kBlockBytes = size_t{12} * 1024;

size_t SizeOf(const Shelf::Entries::value_type& entry) {
  return entry.first.size() + entry.second.value.size();
}

const Bytef* BytesOf(const std::string& text) {
  return reinterpret_cast<const Bytef*>(text.data());
}

Bytef* BytesOf(std::string& text) { return reinterpret_cast<Bytef*>(text.data()); }

}  // namespace

Shelf::Compressed::Compressed(const std::string& text) : size(text.size()) {
  uLongf length = compressBound(size);
  std::string room(length, '\0');
  ALLSTOP_CHECK(compress2(BytesOf(room), &length, BytesOf(text), size, Z_BEST_SPEED) == Z_OK);
  bytes = room.substr(0, length);
}

std::string Shelf::Compressed::Expand() const {
  std::string text(size, '\0');
  uLongf length = size;
  ALLSTOP_CHECK(uncompress(BytesOf(text), &length, BytesOf(bytes), bytes.size()) == Z_OK);
  return text;
}

void Shelf::Put(Entries entries) {
  last_opened_.clear();
  for (auto& [key, entry] : entries) {
    large_values_.erase(key);
    if (entry.value.size() >= kBlockBytes)
      large_values_.emplace(key, std::exchange(entry.value, {}));
  }
  while (!entries.empty() && !blocks_.empty()) {
    auto block = blocks_.lower_bound(entries.begin()->first);
    const bool past_all = block == blocks_.end();
    if (past_all) --block;
    Entries merged;
    while (!entries.empty() && (past_all || entries.begin()->first <= block->first)) {
      merged.insert(entries.extract(entries.begin()));
    }
    merged.merge(Open(block->second));  // Where both have a key, the newer entry stays.
    blocks_.erase(block);
    AddBlocks(std::move(merged));
  }
  AddBlocks(std::move(entries));
}

std::optional<std::string> Shelf::Find(const std::string& key) const {
  const auto block = blocks_.lower_bound(key);
  if (block == blocks_.end() || key < block->second.first_key) return std::nullopt;
  if (!last_opened_.contains(block->first)) last_opened_ = Open(block->second);
  const Entry* entry = allstop::Find(last_opened_, key);
  if (entry == nullptr) return std::nullopt;
  return ValueOf(key, *entry);
}

void Shelf::ForEachAfter(
    const std::string& key,
    const std::function<bool(const std::string&, const std::string&)>& visit) const {
  for (auto block = blocks_.upper_bound(key); block != blocks_.end(); ++block) {
    for (auto& [next, entry] : Open(block->second)) {
      if (next > key && !visit(next, ValueOf(next, std::move(entry)))) return;
    }
  }
}

void Shelf::ForEachAgingBy(absl::Time time,
                           const std::function<bool(const std::string&)>& visit) const {
  for (const auto& [last_key, block] : blocks_) {
    if (block.oldest > time) continue;
    for (const auto& [key, entry] : Open(block)) {
      if (entry.aging_since && *entry.aging_since <= time && !visit(key)) return;
    }
  }
}

Shelf::Entries Shelf::Open(const Block& block) {
  wire::ShelfBlock parsed;
  ALLSTOP_CHECK(parsed.ParseFromString(block.entries.Expand()));
  Entries entries;
  for (wire::ShelfBlock::Entry& packed : *parsed.mutable_entries()) {
    Entry& entry = entries[packed.key()];
    entry.value = std::move(*packed.mutable_value());
    if (packed.has_aging_since()) entry.aging_since = FromProto(packed.aging_since());
  }
  return entries;
}

void Shelf::AddBlocks(Entries entries) {
  size_t left = 0;
  for (const auto& entry : entries) left += SizeOf(entry);
  for (auto next = entries.begin(); next != entries.end();) {
    wire::ShelfBlock block;
    absl::Time oldest = absl::InfiniteFuture();
    size_t taken = 0;
    for (; next != entries.end() && (taken < kBlockBytes || left < kBlockBytes); ++next) {
      taken += SizeOf(*next);
      left -= SizeOf(*next);
      auto& [key, entry] = *next;
      wire::ShelfBlock::Entry& packed = *block.add_entries();
      packed.set_key(key);
      packed.set_value(std::move(entry.value));
      if (!entry.aging_since) continue;
      *packed.mutable_aging_since() = ToProto(*entry.aging_since);
      oldest = std::min(oldest, *entry.aging_since);
    }
    blocks_.emplace(std::prev(next)->first,
                    Block{block.entries(0).key(), oldest, Compressed(block.SerializeAsString())});
  }
}

std::string Shelf::ValueOf(const std::string& key, Entry entry) const {
  const Compressed* large = allstop::Find(large_values_, key);
  return large == nullptr ? std::move(entry.value) : large->Expand();
}

}  // namespace allstop
