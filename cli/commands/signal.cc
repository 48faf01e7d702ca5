#include <map>

#include "cli/client/session.h"
#include "cli/commands/commands.h"
#include "cli/output/terminal.h"
#include "common/base/printable.h"
#include "common/os/system.h"

namespace allstop::cli {

Result Signal(const Context& context, v1::SignalJobRequest request) {
  request.set_request_id(RandomHex(16));
  ASSIGN_OR_RETURN(const auto response,
                   context.session.Call<v1::SignalJobResponse>(request, absl::Minutes(1)));
  size_t count = 0;
  std::vector<std::string> reached;
  std::map<std::string, std::vector<std::string>> failed;
  for (const v1::SignalJobResponse::Result& result : response.results()) {
    count += result.signalled_count();
    if (result.signalled_count() > 0) reached.push_back(result.node());
    if (!result.error().empty()) failed[result.error()].push_back(result.node());
  }
  if (context.json) {
    PrintJson(response);
  } else if (count > 0) {
    Print(absl::StrCat(request.job_id(), ": ", request.signal(), " to ",
                       Count(count, "process", "processes"), " on ", ShowHosts(reached), "\n"));
  }
  for (const auto& [error, nodes] : failed) Note(ShowHosts(nodes), ": ", error);
  if (!failed.empty()) return kUnconfirmed;
  if (count > 0) return kOk;
  return Refused("no process of ", request.job_id(), " handles ", request.signal(),
                 ", so none was sent it");
}

}  // namespace allstop::cli
