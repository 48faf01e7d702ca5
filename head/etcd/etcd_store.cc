#include "head/etcd/etcd_store.h"

#include <climits>
#include <deque>
#include <set>
#include <vector>

#include "absl/strings/numbers.h"
#include "common/base/printable.h"

namespace allstop {
namespace {

namespace pb = etcd::pb;

// By default etcd takes 128 operations and 1.5 MiB. Transactions::Commit adds a little.
constexpr int kMostOperations = 120;
constexpr size_t kMostBytes = 1 << 20;
constexpr size_t kPieceBytes = 512 << 10;
constexpr absl::Duration kPatience = absl::Seconds(10);
// etcd limits a page only by its number of keys, so a read that is bounded in bytes starts small.
constexpr int64_t kFirstBoundedPage = 16;

constexpr char kFormat[] = "format";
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
    request.set_key(client_.settings().prefix + kFormat);
    ASSIGN_OR_RETURN(const auto found, client_.Call<pb::RangeResponse>(request, kPatience));
    if (found.kvs().empty()) return WriteFormat();
    const std::string& format = found.kvs(0).value();
    if (absl::SimpleAtoi(format, &format_) && format_ >= kOldestStoreFormat &&
        format_ <= kStoreFormat) {
      return absl::OkStatus();
    }
    return Refused("the store in etcd has the format ", Quote(format),
                   " and this release reads format ", kStoreFormat,
                   "; run the newer Allstop that wrote it");
  }

  absl::StatusOr<Page> Read(const Query& query) override {
    RETURN_IF_ERROR(FinishStagedWrite());
    std::deque<KeyRange> ranges;
    for (const KeyRange& range : query.ranges) {
      ranges.push_back({records_ + range.begin, records_ + range.end});
    }
    Page page;
    const auto add = [&](pb::KeyValue& entry) {
      std::string key = entry.key().substr(records_.size());
      const size_t suffix = key.find('\0');
      if (suffix == std::string::npos) {
        return page.Add(query, std::move(key), std::move(*entry.mutable_value()));
      }
      key.resize(suffix);
      NoteInPieces(key);
      page.records[key] += entry.value();
      page.bytes += entry.value().size();
      return true;
    };
    const bool bounded = query.most_records != SIZE_MAX || query.most_bytes != SIZE_MAX;
    RETURN_IF_ERROR(client_.Scan(std::move(ranges),
                                 bounded ? kFirstBoundedPage : etcd::Client::kLargestPage,
                                 kPatience, add));
    loaded_ = loaded_ || query == Query::AllButHistory();
    return page;
  }

  absl::Status Write(const Changes& changes) override {
    RETURN_IF_ERROR(FinishStagedWrite());
    if (format_ != kStoreFormat) RETURN_IF_ERROR(WriteFormat());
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

  absl::Status WriteFormat() {
    RETURN_IF_ERROR(
        Apply({etcd::Put(client_.settings().prefix + kFormat, absl::StrCat(kStoreFormat))}));
    format_ = kStoreFormat;
    return absl::OkStatus();
  }

  void NoteInPieces(const std::string& key) {
    if (!key.starts_with(kHistoryPrefix)) in_pieces_.insert(key);
  }

  bool MayBeInPieces(const std::string& key) const {
    return !loaded_ || key.starts_with(kHistoryPrefix) || in_pieces_.contains(key);
  }

  Operations OperationsFor(const Changes& changes) {
    Operations operations;
    for (const auto& [key, value] : changes) {
      size_t piece = 0;
      for (; value && (piece == 0 || piece * kPieceBytes < value->size()); ++piece) {
        operations.push_back(etcd::Put(records_ + PieceKey(key, piece),
                                       value->substr(piece * kPieceBytes, kPieceBytes)));
      }
      // An earlier value may have had more pieces.
      if (!value || MayBeInPieces(key)) {
        operations.push_back(Delete(records_ + PieceKey(key, piece), records_ + KeyAfter(key)));
      }
      if (piece > 1) NoteInPieces(key);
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
    operations.push_back(Delete(staged_, EndOfPrefix(staged_)));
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
  int format_ = 0;
  // Every record outside the history has been read.
  bool loaded_ = false;
  // Those of them that have been in pieces. None leaves it, since a write that fails may land.
  std::set<std::string> in_pieces_;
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
