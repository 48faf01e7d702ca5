#include "cli/syntax/invocation.h"

#include "cli/client/job_client.h"
#include "cli/client/own_jobs.h"
#include "cli/commands/setup.h"
#include "common/base/printable.h"
#include "common/model/names.h"

namespace allstop::cli {

void Invocation::DeclareGlobalOptions(Command& root) {
  root.Text("--config FILE", "The client's config file [$ALLSTOP_CONFIG]", &config_)
      .Value("-o,--output text|json", "The form of the result",
             [this](const std::string& form) {
               json_ = SameChoice(form, "json");
               return json_ || SameChoice(form, "text")
                          ? absl::OkStatus()
                          : Invalid(Quote(form), " is not text or json");
             })
      .Values("--agent HOST[:PORT]", "An agent to turn to if the head does not answer",
              [this](const std::string& text) {
                ASSIGN_OR_RETURN(const Address address, ParseHost(text, 7421));
                agents_.push_back(address.ToString());
                return absl::OkStatus();
              })
      .Footer("These options may also follow a command. Durations (T) read 500ms, 30s, 2m or 7d.");
}

std::function<void()> Invocation::Alone(std::function<Result()> action, Codes codes) {
  return [this, action = std::move(action), codes] {
    action_ = action;
    codes_ = codes;
  };
}

std::function<void()> Invocation::Connected(std::function<Result(const Context&)> action,
                                            Codes codes) {
  return Alone([this, action = std::move(action)] { return RunConnected(action); }, codes);
}

std::function<void()> Invocation::WithJobs(std::function<Result(const JobContext&)> action,
                                           Codes codes) {
  const auto run = [this, action = std::move(action)] {
    if (!ClientConfig::IsAvailable(config_) && OwnJobs::HasAgent()) {
      OwnJobs own;
      return action({own, json_});
    }
    return RunConnected([&](const Context& context) {
      JobClient client(context.session, context.agents);
      return action({client, json_, &context.session});
    });
  };
  return Alone(run, codes);
}

Result Invocation::RunConnected(const std::function<Result(const Context&)>& action) const {
  ASSIGN_OR_RETURN(Session * session, Session::Open(config_));
  Result result = action({*session, json_, agents_});
  session->RenewIfDue();
  return result;
}

}  // namespace allstop::cli
