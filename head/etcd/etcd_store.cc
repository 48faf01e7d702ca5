#include "head/etcd/etcd_store.h"

#include <climits>
#include <vector>

#include "common/base/printable.h"

namespace allstop {
namespace {

namespace pb = etcd::pb;

// By default etcd takes 128 operations and 1.5 MiB. Transactions::Commit adds a little.
constexpr int kMostOperations = 120;
constexpr size_t kMostBytes = 1 << 20;
constexpr size_t kPieceBytes = 512 << 10;
constexpr absl::Duration kPatience = absl::Seconds(10);

constexpr char kRecords[] = "records/";
constexpr char kStaged[] = "staged/";
// Below kStaged. It sorts after the numbers.
constexpr char kWhole[] = "whole";

using Operations = std::vector<pb::RequestOp>;

std::string Numbered(const std::string& stem, size_t number) {
  return absl::StrCat(stem, absl::Dec(number, absl::kZeroPad8));
}

pb::RequestOp Delete(std::string key, std::string range_end = "") {
  pb::RequestOp operation;
  operation.mutable_delete_range()->set_key(std::move(key));
  operation.mutable_delete_range()->set_range_end(std::move(range_end));
  return operation;
}

// Gives at least one batch.
std::vector<pb::TxnRequest> InBatches(const Operations& operations, int most_operations) {
  std::vector<pb::TxnRequest> batches(1);
  size_t bytes = 0;
  for (const pb::RequestOp& operation : operations) {
    const size_t size = operation.ByteSizeLong() + 4;  // With its tag and length.
    const int count = batches.back().success_size();
    if (count == most_operations || (count > 0 && bytes + size > kMostBytes)) {
      batches.emplace_back();
      bytes = 0;
    }
    bytes += size;
    *batches.back().add_success() = operation;
  }
  return batches;
}

class EtcdStore : public Store {
 public:
  EtcdStore(etcd::Client& client, const etcd::Term& term)
      : client_(client),
        transactions_(client, term),
        records_(client.settings().prefix + kRecords),
        staged_(client.settings().prefix + kStaged) {}

  absl::Status CheckFormat() {
    pb::RangeRequest request;
    request.set_key(client_.settings().prefix + "format");
    ASSIGN_OR_RETURN(const auto found, client_.Call<pb::RangeResponse>(request, kPatience));
    const std::string own = absl::StrCat(kStoreFormat);
    if (found.kvs().empty()) return Apply({etcd::Put(request.key(), own)});
    if (found.kvs(0).value() == own) return absl::OkStatus();
    return Refused("the store in etcd has the format ", Quote(found.kvs(0).value()),
                   " and this release reads format ", own, "; run the newer Allstop that wrote it");
  }

  absl::StatusOr<Records> Load() override {
    RETURN_IF_ERROR(FinishStagedWrite());
    ASSIGN_OR_RETURN(Records records, client_.ReadAll(records_, kPatience));
    for (auto entry = records.begin(); entry != records.end();) {
      size_t pieces = 1;
      auto next = std::next(entry);
      for (; next != records.end() && next->first == PieceKey(entry->first, pieces); ++pieces) {
        entry->second += next->second;
        next = records.erase(next);
      }
      if (pieces > 1) most_pieces_[entry->first] = std::max(most_pieces_[entry->first], pieces);
      entry = next;
    }
    loaded_ = true;
    return records;
  }

  absl::Status Write(const Changes& changes) override {
    RETURN_IF_ERROR(loaded_ ? FinishStagedWrite() : Load().status());
    const Operations operations = OperationsFor(changes);
    std::vector<pb::TxnRequest> batches = InBatches(operations, kMostOperations);
    if (batches.size() == 1) return transactions_.Commit(std::move(batches[0]), kPatience);

    // Too large for one transaction. It counts once all of it is staged, and whoever uses the store
    // next finishes it if need be.
    staging_ = true;
    Operations staging;
    for (const pb::TxnRequest& batch : InBatches(operations, INT_MAX)) {
      staging.push_back(etcd::Put(Numbered(staged_, staging.size()), batch.SerializeAsString()));
    }
    staging.push_back(etcd::Put(staged_ + kWhole, ""));
    RETURN_IF_ERROR(Apply(staging));
    Unstage(operations).IgnoreError();
    return absl::OkStatus();
  }

 private:
  static std::string PieceKey(const std::string& key, size_t piece) {
    return piece == 0 ? key : Numbered(key + '\0', piece);
  }

  Operations OperationsFor(const Changes& changes) {
    Operations operations;
    for (const auto& [key, value] : changes) {
      size_t piece = 0;
      for (; value && (piece == 0 || piece * kPieceBytes < value->size()); ++piece) {
        operations.push_back(etcd::Put(records_ + PieceKey(key, piece),
                                       value->substr(piece * kPieceBytes, kPieceBytes)));
      }
      const auto known = most_pieces_.find(key);
      const size_t pieces = std::max(piece, known == most_pieces_.end() ? 1 : known->second);
      if (pieces > 1) most_pieces_[key] = pieces;
      for (; piece < pieces; ++piece) operations.push_back(Delete(records_ + PieceKey(key, piece)));
    }
    return operations;
  }

  // In order, but not all or nothing.
  absl::Status Apply(const Operations& operations) {
    for (pb::TxnRequest& batch : InBatches(operations, kMostOperations)) {
      RETURN_IF_ERROR(transactions_.Commit(std::move(batch), kPatience));
    }
    return absl::OkStatus();
  }

  absl::Status Unstage(Operations operations) {
    operations.push_back(Delete(staged_, etcd::EndOfPrefix(staged_)));
    RETURN_IF_ERROR(Apply(operations));
    staging_ = false;
    return absl::OkStatus();
  }

  absl::Status FinishStagedWrite() {
    if (!staging_) return absl::OkStatus();
    RETURN_IF_ERROR(Apply({}));  // What is still under way can no longer land.
    ASSIGN_OR_RETURN(Records staged, client_.ReadAll(staged_, kPatience));
    if (staged.erase(kWhole) == 0) staged.clear();
    Operations operations;
    for (const auto& [number, bytes] : staged) {
      pb::TxnRequest batch;
      if (!batch.ParseFromString(bytes)) {
        return absl::DataLossError(absl::StrCat(staged_, Printable(number), " in etcd is damaged"));
      }
      operations.insert(operations.end(), batch.success().begin(), batch.success().end());
    }
    return Unstage(std::move(operations));
  }

  etcd::Client& client_;
  etcd::Transactions transactions_;
  const std::string records_;
  const std::string staged_;
  // Something may be staged.
  bool staging_ = true;
  bool loaded_ = false;
  // For the records that have been in pieces. It never falls, since a write that fails may land.
  std::map<std::string, size_t> most_pieces_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> OpenEtcdStore(etcd::Client& client, const etcd::Term& term) {
  auto store = std::make_unique<EtcdStore>(client, term);
  RETURN_IF_ERROR(store->CheckFormat());
  return store;
}

absl::StatusOr<Records> PeekAtEtcdStore(etcd::Client& client, const std::string& prefix) {
  return client.ReadAll(client.settings().prefix + kRecords + prefix,
                        client.settings().leader_lease / 7);
}

}  // namespace allstop
