#include "common/base/duration.h"
#include "common/model/finding.h"
#include "common/model/policy.h"
#include "common/model/protection.h"
#include "common/os/system.h"
#include "head/api/api.h"
#include "head/kubernetes/account.h"

namespace allstop::head {
namespace {

// Longer than an agent's own check of its provider may take.
constexpr absl::Duration kDiagnosisTimeout = absl::Seconds(100);
// From the end of the leader's lease until agents have found the next.
constexpr absl::Duration kTakeOverTime = absl::Seconds(2);
// What a restart takes in docs/reference/performance.md. Agents get half of a lease, and the head
// the rest.
constexpr absl::Duration kTimePerReconnection = absl::Milliseconds(3);

constexpr absl::Duration kExpiryNotice = absl::Hours(24 * 30);

struct ProviderVerdict {
  std::vector<absl::StatusOr<power::Instance>> instances;
  std::vector<absl::Status> checks;
};

// Gathers findings from the head itself, each set's provider and each agent, all at once.
class Diagnosis : public std::enable_shared_from_this<Diagnosis> {
 public:
  Diagnosis(Driver& driver, rpc::Call call) : driver_(driver), call_(std::move(call)) {}

  void Start(const std::vector<v1::NodeSet>& sets) {
    const Core& core = driver_.core();
    const absl::Status& store = core.journal().error();
    Add(MakeFinding("store", store, "the head's store takes writes"));
    if (driver_.leadership() != nullptr) AskEtcd(*driver_.leadership(), sets);
    if (core.record().fencing_suspended()) {
      Add(MakeFinding(
          "fencing",
          Refused("suspended after too many fences, or a restore; see `allstop resume-fencing`"),
          ""));
    }
    if (sets.empty()) Add(MakeWarning("agent", "there is no node set; see `allstop set create`"));
    for (const auto& [name, cluster] : driver_.clusters()) AskCluster(name, cluster);
    for (const v1::NodeSet& set : sets) {
      CheckLease(set);
      AskProvider(set);
      for (const v1::Member& member : set.members()) AskAgent(member.name());
    }
    sets_ = sets;
    Done();
  }

 private:
  NodeStatus StatusOf(const std::string& node) const {
    return driver_.core().StatusOf(node).value_or(NodeStatus());
  }

  void Add(v1::Finding finding, const std::string& node = "") {
    if (finding.node().empty()) finding.set_node(node);
    // Several peers try each node, and one that is known to be off is no news.
    if (finding.check() == "peers" && StatusOf(finding.node()).off) return;
    if (seen_.insert(finding.SerializeAsString()).second)
      *response_.add_findings() = std::move(finding);
  }

  void Done() {
    if (--pending_ > 0) return;
    for (const v1::NodeSet& set : sets_) {
      (*response_.mutable_protection())[set.name()] = DescribeProtection(set, response_.findings());
    }
    call_->Reply(response_);
  }

  // After a restart or a failover, the agents of all sets call at once.
  void CheckLease(const v1::NodeSet& set) {
    if (KeepsJobsWithoutHead(set.policy())) {
      return Add(MakeWarning("fallback",
                             absl::StrCat("the Bounded promise is off for the set ", set.name(),
                                          ", whose jobs run on when the head is lost")));
    }
    const size_t agents = driver_.core().connected_agents();
    const absl::Duration needed = 2 * kTimePerReconnection * agents;
    if (FromProto(set.policy().lease()) >= needed) return;
    Add(MakeWarning("capacity",
                    absl::StrCat("after a restart of the head, ", agents,
                                 " agents may not all be back within the lease of the set ",
                                 set.name(), "; make it ", ShowDuration(needed), " or more")));
  }

  void AskEtcd(const Leadership& leadership, const std::vector<v1::NodeSet>& sets) {
    Add(MakeFinding("etcd", absl::OkStatus(), leadership.name() + " leads"));
    const absl::Duration failover = leadership.client().settings().leader_lease + kTakeOverTime;
    for (const v1::NodeSet& set : sets) {
      if (FromProto(set.policy().lease()) >= failover) continue;
      Add(MakeWarning("etcd", absl::StrCat("the lease of the set ", set.name(),
                                           " would not outlast a failover, of up to ",
                                           ShowDuration(failover))));
    }
    ++pending_;
    InBackground(
        driver_.loop(), [&leadership] { return leadership.Diagnose(); },
        [self = shared_from_this()](const std::vector<v1::Finding>& findings) {
          for (const v1::Finding& finding : findings) self->Add(finding);
          self->Done();
        });
  }

  void AskCluster(const std::string& name, const std::shared_ptr<const Kubectl>& cluster) {
    ++pending_;
    InBackground(
        driver_.loop(), [cluster] { return InspectAccount(*cluster); },
        [self = shared_from_this(), name](const ClusterAccount& account) {
          const auto& [verdict, for_workloads, expiry] = account;
          self->Add(MakeFinding("kubernetes", Annotate(verdict, name),
                                name + ": the head can delete Jobs and their pods"));
          if (!for_workloads.ok()) {
            self->Add(MakeWarning("kubernetes", MessageOf(Annotate(for_workloads, name))));
          }
          if (const absl::Time now = Now().wall; expiry < now + kExpiryNotice) {
            self->Add(MakeWarning(
                "kubernetes",
                absl::StrCat(name, ": the kubeconfig's credential ",
                             expiry < now ? "expired" : "expires",
                             absl::FormatTime(" at %F %T UTC", expiry, absl::UTCTimeZone()),
                             "; deploy/kubernetes/token.yaml makes one that lasts")));
          }
          self->Done();
        });
  }

  void AskProvider(const v1::NodeSet& set) {
    if (set.provider().empty()) {
      return Add(MakeWarning("provider", absl::StrCat("the set ", set.name(), " has no provider, ",
                                                      "so only an admin can confirm a lost node")));
    }
    std::vector<std::string> nodes;
    std::vector<std::string> ids;
    for (const v1::Member& member : set.members()) {
      if (StatusOf(member.name()).instance_unconfirmed) {
        Add(MakeFinding(
                "provider",
                Refused("it has no `addresses`, so it is not asked about the node until an ",
                        "admin runs `allstop set update ", set.name(),
                        " --add-nodes NODE=INSTANCE`"),
                ""),
            member.name());
        continue;
      }
      nodes.push_back(member.name());
      ids.push_back(member.instance_id());
    }
    const v1::FallbackPolicy& policy = set.policy();
    ++pending_;
    InBackground(
        driver_.loop(),
        [provider = driver_.provider(set.provider()), ids, policy] {
          ProviderVerdict verdict{provider->Describe(ids), provider->CheckHolds(ids, policy)};
          if (!PowersOff(policy)) return verdict;
          const std::vector<absl::Status> checks = provider->Check(ids, policy.action());
          for (size_t i = 0; i < ids.size(); ++i) verdict.checks[i].Update(checks[i]);
          return verdict;
        },
        [self = shared_from_this(), nodes, policy](const ProviderVerdict& verdict) {
          for (size_t i = 0; i < nodes.size(); ++i) {
            self->Judge(nodes[i], policy, verdict.instances[i], verdict.checks[i]);
          }
          self->Done();
        });
  }

  void Judge(const std::string& name, const v1::FallbackPolicy& policy,
             const absl::StatusOr<power::Instance>& instance, absl::Status verdict) {
    verdict.Update(instance.status());
    if (instance.ok() && power::IsOff(instance->power) && StatusOf(name).live) {
      verdict = Refused("the instance is off while the agent answers; is the instance id right?");
    }
    const std::string verb = PowersOff(policy) ? ActionName(policy.action()) : "see";
    Add(MakeFinding("provider", verdict, absl::StrCat("the head can ", verb, " the instance")),
        name);
  }

  void AskAgent(const std::string& name) {
    const NodeStatus node = StatusOf(name);
    if (node.off) return Add(MakeWarning("agent", "the node is off"), name);
    if (!node.live) return Add(MakeFinding("agent", Refused(node.problem), ""), name);
    const absl::Status quarantine =
        node.quarantined ? Refused("something is stuck on the node") : absl::OkStatus();
    wire::Question question;
    question.mutable_diagnosis();
    ++pending_;
    questions_.push_back(driver_.Ask(
        name, question, kDiagnosisTimeout,
        [this, name, quarantine](const absl::StatusOr<wire::Answer>& answer) {
          Add(MakeFinding("agent", answer.ok() ? quarantine : answer.status(), "connected"), name);
          if (answer.ok()) {
            for (const v1::Finding& finding : answer->diagnosis().findings()) Add(finding, name);
          }
          Done();
        }));
  }

  Driver& driver_;
  rpc::Call call_;
  std::vector<v1::NodeSet> sets_;
  v1::DiagnoseResponse response_;
  std::set<std::string> seen_;
  std::vector<Subscription> questions_;
  int pending_ = 1;
};

}  // namespace

void ServeDiagnosis(rpc::Server& server, Driver& driver) {
  server.Handle<v1::DiagnoseRequest>([&](const auto& call, const auto& request) {
    std::vector<v1::NodeSet> sets;
    if (request.node_set().empty()) {
      sets = driver.core().AllNodeSets();
    } else {
      ASSIGN_OR_RETURN(sets.emplace_back(), driver.core().GetNodeSet(request.node_set()));
    }
    auto diagnosis = std::make_shared<Diagnosis>(driver, call);
    call->OnEnded([diagnosis] {});  // Keeps it for as long as the call lasts.
    diagnosis->Start(sets);
    return absl::OkStatus();
  });
}

}  // namespace allstop::head
