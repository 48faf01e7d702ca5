#include "common/base/find.h"
#include "common/base/printable.h"
#include "common/model/holders.h"
#include "common/model/requests.h"
#include "head/api/api.h"
#include "head/core/shared/blind_spots.h"
#include "head/core/types/paginate.h"

namespace allstop::head {
namespace {

// Any node will do if no set is named.
absl::Status CheckIsIn(const std::string& set, const std::string& name, const NodeStatus* node) {
  if (node != nullptr && (set.empty() || node->node_set == set)) return absl::OkStatus();
  return absl::NotFoundError(set.empty() ? "there is no node " + Quote(name)
                                         : absl::StrCat("the set ", set, " has no node ", name));
}

// Asks the agents of one page, all at once.
class HolderQuery {
 public:
  HolderQuery(Driver& driver, rpc::Call call) : driver_(driver), call_(std::move(call)) {}

  absl::Status Start(const v1::ListHoldersRequest& request) {
    ASSIGN_OR_RETURN(const std::set<std::string> named, CheckHolderRequest(request));
    ASSIGN_OR_RETURN(
        const absl::Duration timeout,
        CheckTimeout(ToProto(kHolderSearchTime + absl::Seconds(2)), call_->time_left()));
    const std::map<std::string, NodeStatus> nodes = driver_.core().StatusOfAll();
    if (!request.node_set().empty()) {
      RETURN_IF_ERROR(driver_.core().GetNodeSet(request.node_set()).status());
    }
    for (const std::string& name : named)
      RETURN_IF_ERROR(CheckIsIn(request.node_set(), name, Find(nodes, name)));
    wire::Question question;
    *question.mutable_holders()->mutable_device_paths() = request.device_paths();
    const auto take = [&](const NodeStatus& node) {
      if (!named.empty() && !named.contains(node.name)) return false;
      if (!request.node_set().empty() && request.node_set() != node.node_set) return false;
      if (node.live) {
        Ask(node.name, question, timeout);
      } else if (node.off) {
        driver_.core().QuestionPower(node.name);
        seen_off_.push_back(node.name);
      } else {
        (*response_.mutable_errors())[node.name] = node.problem;
      }
      return true;
    };
    ASSIGN_OR_RETURN(*response_.mutable_next_page_token(), Paginate(nodes, request, take));
    if (named.empty() && driver_.core().AwaitsFirstAgent()) {
      (*response_.mutable_errors())[kAnyNodeYetToCall] = "the head's store is new";
    }
    if (!seen_off_.empty()) {
      rounds_ = driver_.Observe([this] { ReplyIfDone(); });
      timer_ = driver_.loop().After(timeout, [this] {
        timed_out_ = true;
        ReplyIfDone();
      });
    }
    ReplyIfDone();
    return absl::OkStatus();
  }

 private:
  void Ask(const std::string& node, const wire::Question& question, absl::Duration timeout) {
    const auto done = [this, node](const absl::StatusOr<wire::Answer>& answer) {
      v1::ListHoldersResponse& of_node = answers_[node];
      if (answer.ok() && answer->has_holders()) {
        if (const absl::Status full = call_->Reserve(answer->ByteSizeLong()); !full.ok()) {
          return call_->Finish(full);
        }
        of_node = answer->holders();
      } else {
        (*of_node.mutable_errors())[node] =
            answer.ok() ? "the agent's answer is of another kind" : MessageOf(answer.status());
      }
      ReplyIfDone();
    };
    questions_.push_back(driver_.Ask(node, question, timeout, done));
  }

  // A node that was off has no holders, if its provider says that it is off still.
  void SortOutNodesSeenOff() {
    std::erase_if(seen_off_, [&](const std::string& name) {
      const NodeStatus node = driver_.core().StatusOf(name).value_or(NodeStatus{.off = true});
      if (node.power_in_question && !timed_out_) return false;
      if (node.power_in_question || !node.off) {
        (*response_.mutable_errors())[name] =
            node.power_in_question ? "its provider does not say whether it is still off"
                                   : "it has been started, and its agent had not connected";
      }
      return true;
    });
  }

  void ReplyIfDone() {
    SortOutNodesSeenOff();
    if (answers_.size() < questions_.size() || !seen_off_.empty()) return;
    if (std::exchange(replied_, true)) return;
    // Each agent speaks only for its own node.
    size_t bytes = 0;
    for (const auto& [node, answer] : answers_) {
      for (const auto& error : answer.errors()) (*response_.mutable_errors())[node] = error.second;
      for (const v1::Holder& holder : answer.holders()) {
        bytes += holder.ByteSizeLong() + node.size();
        if (bytes > 3 * kPageBytes) {
          (*response_.mutable_errors())[node] = "it has too many holders to list them all";
          break;
        }
        (*response_.add_holders() = holder).set_node(node);
      }
      if (bytes >= kPageBytes) {
        EndPageAfter(node);
        break;
      }
    }
    call_->Reply(response_);
  }

  void EndPageAfter(const std::string& node) {
    response_.set_next_page_token(PageTokenAfter(node));
    StringMap& errors = *response_.mutable_errors();
    for (auto entry = errors.begin(); entry != errors.end();) {
      entry = entry->first > node ? errors.erase(entry) : std::next(entry);
    }
  }

  Driver& driver_;
  rpc::Call call_;
  v1::ListHoldersResponse response_;
  std::map<std::string, v1::ListHoldersResponse> answers_;
  std::vector<Subscription> questions_;
  std::vector<std::string> seen_off_;
  Subscription rounds_;
  Subscription timer_;
  bool timed_out_ = false;
  bool replied_ = false;
};

}  // namespace

void ServeHolders(rpc::Server& server, Driver& driver) {
  server.Handle<v1::ListHoldersRequest>([&](const auto& call, const auto& request) {
    auto query = std::make_shared<HolderQuery>(driver, call);
    call->OnEnded([query] {});  // Keeps it for as long as the call lasts.
    return query->Start(request);
  });
}

}  // namespace allstop::head
