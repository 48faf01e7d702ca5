#include "head/election/leadership.h"

#include <linux/close_range.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <cstdlib>
#include <sstream>

#include "allstop/internal/v1/head_store.pb.h"
#include "common/base/duration.h"
#include "common/model/finding.h"
#include "common/model/principal.h"
#include "common/os/log.h"
#include "common/os/subprocess.h"
#include "common/os/system.h"
#include "head/etcd/etcd_store.h"

namespace allstop::head {
namespace {

constexpr char kMemoryVariable[] = "ALLSTOP_LAST_TERM";
constexpr absl::Duration kStandInterval = absl::Milliseconds(250);
constexpr absl::Duration kLookInterval = absl::Seconds(2);
constexpr int kRenewalsPerLease = 14;

}  // namespace

Leadership::Memory Leadership::Memory::Take() {
  Memory memory;
  int64_t lease_milliseconds = 0;
  int64_t led_until_seconds = 0;
  if (std::istringstream(GetEnv(kMemoryVariable)) >> memory.old_lease >> lease_milliseconds >>
      led_until_seconds) {
    memory.shortest_lease = absl::Milliseconds(lease_milliseconds);
    memory.led_until = absl::FromUnixSeconds(led_until_seconds);
  }
  unsetenv(kMemoryVariable);
  return memory;
}

Leadership::Leadership(EventLoop& loop, const HeadConfig& config, std::string name,
                       std::string config_path)
    : loop_(loop),
      config_(config),
      name_(std::move(name)),
      config_path_(std::move(config_path)),
      memory_(Memory::Take()),
      client_(etcd::Client::Start(*config.etcd)),
      candidate_(client_, name_, memory_.old_lease) {}

void Leadership::Start(std::function<void(const etcd::Term&)> on_elected) {
  on_elected_ = std::move(on_elected);
  Stand();
  LookAtSets();
  LookAtKeys();
}

void Leadership::Stand() {
  // Programs that the last term started are still this process's children.
  while (waitpid(-1, nullptr, WNOHANG) > 0) {
  }
  worker_.Submit([this] {
    const absl::Status fit = authority_agreed_
                                 ? absl::OkStatus()
                                 : etcd::AgreeOnAuthority(client_, config_.AuthorityPins());
    authority_agreed_ = fit.ok();
    if (absl::IsFailedPrecondition(fit)) {
      LogError("cannot stand for election: ", fit.message());
      FlushLog();
      std::_Exit(1);
    }
    loop_.Post([this, result = fit.ok() ? candidate_.Stand() : fit] { OnStood(result); });
  });
}

void Leadership::OnStood(const absl::StatusOr<etcd::Candidate::Result>& result) {
  if (result.ok() && result->won) {
    leader_ = name_;
    term_ = result->won;
    Extend(term_->end);
    return on_elected_(*term_);
  }
  next_step_ = loop_.After(kStandInterval, [this] { Stand(); });
  if (!result.ok()) {
    const bool news = leader_.status().code() != result.status().code();
    leader_ = result.status();
    if (news) LogError(result.status().message(), "; ", Refusal().message());
    return;
  }
  if (!result->leader.empty()) {
    if (leader_.value_or("") != result->leader) LogInfo("standing by; ", result->leader, " leads");
    // Its key stays for a lease after its last renewal.
    memory_.led_until = Now().wall - client_.settings().leader_lease;
  }
  leader_ = result->leader;
}

void Leadership::Extend(BootTime end) {
  term_->end = end;
  ForbidProgramsAfter(end);
  expiry_ = loop_.At(end, [this] {
    StepDown(absl::DeadlineExceededError("the leader's lease was not renewed in time"));
  });
  next_step_ =
      loop_.After(client_.settings().leader_lease / kRenewalsPerLease, [this] { Renew(); });
}

void Leadership::Renew() {
  worker_.Submit([this, term = *term_] {
    loop_.Post([this, end = etcd::Renew(client_, term)] {
      if (absl::IsAborted(end.status())) return StepDown(end.status());
      if (BootNow() < term_->end) Extend(end.value_or(term_->end));
    });
  });
}

void Leadership::LookAtSets() {
  InBackground(
      loop_, [this] { return PeekAtEtcdStore(client_, "set/"); },
      [this](const absl::StatusOr<Records>& sets) {
        if (sets.ok()) OnSets(*sets);
        next_look_ = loop_.After(kLookInterval, [this] { LookAtSets(); });
      });
}

void Leadership::OnSets(const Records& sets) {
  absl::Duration shortest = kNever;
  for (const auto& [name, bytes] : sets) {
    wire::NodeSetRecord set;
    if (!set.ParseFromString(bytes)) continue;
    shortest = std::min(shortest, FromProto(set.policy().lease()));
    if (!set.provider().empty() && !config_.providers.contains(set.provider()) &&
        missing_providers_.insert(set.provider()).second) {
      LogError("this head could not fence the set ", set.name(),
               ": its config file lacks the provider ", set.provider());
    }
  }
  memory_.shortest_lease = shortest == kNever ? absl::ZeroDuration() : shortest;
}

void Leadership::LookAtKeys() {
  if (term_ || !on_keys_) return;
  InBackground(
      loop_,
      [this]() -> absl::StatusOr<Keys> {
        ASSIGN_OR_RETURN(const Records records, PeekAtEtcdStore(client_, "keys/"));
        Keys keys;
        for (const auto& [holder, bytes] : records) {
          wire::KeyRecord record;
          if (record.ParseFromString(bytes) && RevokesAny(record)) keys[holder] = record;
        }
        return keys;
      },
      [this](const absl::StatusOr<Keys>& keys) {
        if (keys.ok()) on_keys_(*keys);
        next_look_at_keys_ = loop_.After(kLookInterval, [this] { LookAtKeys(); });
      });
}

absl::Status Leadership::Refusal() const {
  std::string why;
  if (term_) {
    why = BootNow() < term_->end ? "it has been elected, and is loading the store"
                                 : "its term has ended";
  } else if (leader_.ok()) {
    why = leader_->empty() ? "an election is under way" : "it stands by for " + *leader_;
  } else {
    const bool absent = absl::IsUnavailable(leader_.status());
    why = absl::StrCat(
        absent ? "etcd has no quorum, or is out of reach" : MessageOf(leader_.status()),
        ". Until a head leads, starts, changes and lists are refused, while cancel, status and "
        "wait "
        "work through the agents. Running jobs are safe ");
    if (memory_.led_until && memory_.shortest_lease > absl::ZeroDuration()) {
      absl::StrAppend(&why, "until at least ",
                      absl::FormatTime("%F %T UTC", *memory_.led_until + memory_.shortest_lease,
                                       absl::UTCTimeZone()),
                      ", by the shortest lease, of ", ShowDuration(memory_.shortest_lease));
    } else {
      why += "for their set's lease, from when a head last led";
    }
  }
  return WithReason(absl::UnavailableError(why), reason::kNotLeading);
}

std::function<absl::Status()> Leadership::Confirmation() const {
  return [&client = client_, term = *term_] {
    RETURN_IF_ERROR(etcd::Confirm(client, term, term.end - BootNow()));
    return BootNow() < term.end ? absl::OkStatus() : absl::AbortedError("etcd answered too late");
  };
}

std::vector<v1::Finding> Leadership::Diagnose() const {
  std::vector<v1::Finding> findings;
  const std::vector<std::string>& endpoints = client_.settings().endpoints;
  for (size_t i = 0; i < endpoints.size(); ++i) {
    etcd::pb::StatusResponse status;
    absl::Status verdict =
        client_.CallMember(i, etcd::pb::StatusRequest(), status, absl::Seconds(3));
    for (const std::string& error : status.errors()) {
      verdict.Update(Refused("etcd at ", endpoints[i], ": ", error));
    }
    findings.push_back(
        MakeFinding("etcd", verdict,
                    absl::StrCat("etcd ", status.version(), " at ", endpoints[i], " answers")));
  }
  return findings;
}

void Leadership::StepDown(const absl::Status& why) {
  term_->end = std::min(term_->end, BootNow());
  ForbidProgramsAfter(term_->end);
  KillRunningPrograms();
  if (loop_.stopping()) return;
  LogWarning("stepping down: ", why.message());
  const Instant now = Now();
  std::string memory = absl::StrCat(kMemoryVariable, "=", term_->lease, " ",
                                    absl::ToInt64Milliseconds(memory_.shortest_lease), " ",
                                    absl::ToUnixSeconds(now.wall - (now.boot - term_->end)));
  std::vector<char*> environment = {memory.data()};
  for (char** entry = environ; *entry != nullptr; ++entry) environment.push_back(*entry);
  environment.push_back(nullptr);
  syscall(SYS_close_range, 3, ~0U, CLOSE_RANGE_CLOEXEC);
  const std::string program = SiblingProgram("allstop-head");
  FlushLog();
  execle(program.c_str(), program.c_str(), "--config", config_path_.c_str(), nullptr,
         environment.data());
  LogError(ErrnoError("cannot run " + program).message());
  FlushLog();
  std::_Exit(1);
}

void Leadership::Resign() {
  if (!term_) return;
  ForbidProgramsAfter(-kNever);
  KillRunningPrograms();
  etcd::Resign(client_, term_->lease).IgnoreError();  // The lease runs out anyway.
}

}  // namespace allstop::head
