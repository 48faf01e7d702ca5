// How reports from nodes add up to the state of a job. The head and a relaying agent both go by
// these rules, so that they give the same answer.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "allstop/internal/v1/part.pb.h"
#include "allstop/v1/job.pb.h"
#include "common/base/protos.h"
#include "common/base/time.h"

namespace allstop {

// The exit code for a failure of Allstop's own.
inline constexpr int kOwnFailure = 125;

// The name of the check that stands for an admin's word.
inline constexpr char kAttestationCheck[] = "attestation";
// The error of a part whose command may or may not have run.
inline constexpr char kStartCutShort[] = "the start was cut short by a crash";
// Stands for all of a part's resources, once their record has been lost.
inline constexpr char kResourcesCheck[] = "resources";

// By convention, an exit code from here up tells of a signal, or of a lost connection.
inline constexpr int kLowestCodeOfASignal = 128;
// The name of the check for a part that was given to an earlier life of its node or agent.
inline constexpr char kBootCheck[] = "boot";

// The reason in the cause of a job whose node is shut down in an orderly way.
inline constexpr char kShuttingDown[] = "the node is shutting down";

inline bool IsGone(v1::Part::Outcome outcome) {
  return outcome == v1::Part::VERIFIED || outcome == v1::Part::FENCED ||
         outcome == v1::Part::ATTESTED;
}

inline bool IsFinal(v1::Job::State state) {
  return state == v1::Job::CANCELLED || state == v1::Job::SUCCEEDED || state == v1::Job::FAILED;
}

inline bool Completed(const v1::Receipt& receipt) {
  return receipt.ended_by_itself() && receipt.has_exit_code() && receipt.exit_code() == 0;
}

// A part with only remote commands has no say in how its job ends. If its node is among the job's
// own, it has taken the place of a part that had completed, and keeps that result.
void SetCommandsEnd(v1::Receipt& receipt, bool through_ssh);

// The exit code of a cancelled job whose command exited with 0: that of a death by SIGTERM.
inline constexpr int kTerminated = 143;

// Whether something of the part is known to be alive, as opposed to merely not known to be gone.
bool HasSurvivors(v1::Part::Outcome outcome, const v1::Receipt& receipt);

// The same, for what is the part's own and a power-off of the node would end.
bool HasLocalSurvivors(v1::Part::Outcome outcome, const v1::Receipt& receipt);

// Whether the part is STUCK on something of its own on the node, which is alive, or was seen and
// now cannot be checked. Only that keeps other jobs off the node, or gets it powered off.
bool MayHoldNode(v1::Part::Outcome outcome, const v1::Receipt& receipt);

// The part is STUCK, but on nothing that may hold its node.
bool IsHarmlesslyStuck(v1::Part::Outcome outcome, const v1::Receipt& receipt);

// Whether the agent has judged the part by the life that it was given to, instead of looking at it.
bool HasBootCheck(const v1::Receipt& receipt);

bool OffNodePartsAreGone(const v1::Job& job);

// Whether nothing more will happen to the job unless an agent returns or a survivor goes.
bool IsFinalOrStalled(const v1::Job& job);

v1::Cause MakeCause(v1::Cause::Kind kind, const std::string& node, const std::string& reason,
                    absl::Time time);

// The failure of the job that a report shows, unless a cancel came first.
std::optional<v1::Cause> FailureIn(const wire::PartReport& report, const std::string& node,
                                   absl::Time time);

// Whether a cause is a cancel of the whole job, which any node may be the first to know of.
inline bool IsWanted(const v1::Cause& cause) {
  return cause.kind() == v1::Cause::REQUESTED || cause.kind() == v1::Cause::TIME_LIMIT;
}

// Whether a cause is something that befell one node, rather than the job.
bool IsAboutANode(const v1::Cause& cause);

// Whether a cause ends only its node's part of a job with this spec.
bool EndsOnlyOnePart(const v1::Cause& cause, const v1::JobSpec& spec);

// Applies a repeated cancel, which can only shorten the grace. Returns whether it did.
bool ShortenGrace(v1::StopPolicy& policy, const v1::StopPolicy& later);

// Whether a job still waits for nodes to join it.
inline bool AwaitsNodes(const v1::JobSpec& spec, size_t joined) {
  return static_cast<int64_t>(joined) < spec.num_nodes();
}

inline bool HasBegunToEnd(const v1::Receipt& receipt) {
  return receipt.has_signal_time() || receipt.has_exit_code();
}

// An agent that has taken an admin's word calls the part VERIFIED, to be done with it.
bool HasAttestation(const v1::Receipt& receipt);

// Gives a job that has a cause, and whose parts are all gone, its final state and exit code.
void Conclude(v1::Job& job, const std::vector<const v1::Part*>& parts_by_rank, absl::Time time);

// A hook is only somebody's script, so an admin may overrule it.
inline bool IsOfHooks(const v1::Check& check) { return check.resource().starts_with("hooks"); }

void AddCheck(v1::Receipt& receipt, const std::string& resource, v1::Check::Result result,
              const std::string& detail);

// These two drop repeats, and all beyond the first few.
void AddWarning(v1::Receipt& receipt, absl::string_view warning);
void AddHandedOver(v1::Receipt& receipt, absl::string_view work);

// What a hook prints may hold secrets, so only the job's owner and admins get it.
std::string WithoutHookOutput(const std::string& text);
void HideHookOutput(v1::Job& job);

bool MatchesLabels(const StringMap& labels, const StringMap& selector);

}  // namespace allstop
