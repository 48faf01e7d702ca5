#include "agent/resources/shared/shim_call.h"

#include <functional>

#include "absl/strings/str_split.h"
#include "agent/resources/shared/options.h"
#include "agent/resources/shared/search_path.h"
#include "common/model/tracked_resources.h"
#include "common/model/unfollowed.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "common/part/job_socket.h"

namespace allstop::resources {
namespace {

// With ALLSTOP_HOOK, what a hook starts is tracked apart from what the job has started.
constexpr char kCommonVariables[] = "ALLSTOP_HOOK HOME LD_LIBRARY_PATH LOGNAME PATH USER";

}  // namespace

void ShimCall::Warn(const std::string& warning) {
  if (warning.empty()) return;
  for (Part& part : parts) part.attachment.add_warnings(warning);
}

void ShimCall::HandOver(const std::string& words) {
  if (words.empty()) return;
  for (Part& part : parts) part.attachment.add_handed_over(absl::StrCat(name, " ", words));
}

void ShimCall::Unfollowed(const std::string& words, bool waits) {
  // The shim that this call has already passed stands in for it.
  if (words.empty() || again) return;
  unfollowed = true;
  wire::TrackedResource tracked = UnfollowedWork(name, words);
  if (!GetEnv(kHookVariable).empty()) {
    tracked.mutable_exec_context()->add_environment(absl::StrCat(kHookVariable, "=1"));
  }
  tracked.add_launches()->set_id(waits ? BeginLaunch() : 0);
  for (Part& part : parts) *part.attachment.add_tracked() = tracked;
}

uint64_t ShimCall::BeginLaunch() {
  if (launch_id == 0) launch_id = NewLaunchId();
  return launch_id;
}

absl::Status ShimCall::Register(const absl::Status& reached) {
  for (auto& [runtime_directory, attachment] : parts) {
    attachment.set_spare_caller(spare);
    if (attachment.ByteSizeLong() == 0) continue;
    RETURN_IF_ERROR(reached);
    RETURN_IF_ERROR(Attach(runtime_directory, attachment));
  }
  if (afterwards.ByteSizeLong() > 0) TellAll(afterwards);
  return absl::OkStatus();
}

void ShimCall::TellAll(const wire::Attachment& news) const {
  for (const Part& part : parts) Attach(part.runtime_directory, news).IgnoreError();
}

Environment PickVariables(absl::string_view names, absl::string_view paths) {
  Environment picked;
  const std::string all = absl::StrCat(kCommonVariables, " ", names);
  for (const absl::string_view word : absl::StrSplit(all, ' ')) {
    const std::string name(word);
    const std::string value = name == "PATH" ? PathWithoutNotes() : GetEnv(name.c_str());
    if (!value.empty()) picked[name] = In(name, paths) ? AbsolutePath(value) : value;
  }
  return picked;
}

wire::TrackedResource TrackedThrough(const Argv& program, const Environment& environment) {
  wire::TrackedResource tracked;
  tracked.mutable_program()->Add(program.begin(), program.end());
  *tracked.mutable_exec_context() = MakeExecContext(environment, "/");
  return tracked;
}

std::string Fingerprint(const wire::TrackedResource& tracked) {
  const size_t hash = std::hash<std::string>()(tracked.SerializeAsString());
  return absl::StrCat(absl::Hex(hash & 0xffffff, absl::kZeroPad6));
}

}  // namespace allstop::resources
