// An orchestrator with an open connection, which times its calls.
//
//   stopwatch HEAD DIRECTORY      with ca.pem, cert.pem and key.pem
//
// Each line of input is "run" or "cancel" and a request in JSON. Each line of output has the
// monotonic nanoseconds before the call and after its answer, and the number of verified parts.
#include <chrono>
#include <iostream>

#include "allstop/v1/job_service.pb.h"
#include "common/rpc/client.h"
#include "google/protobuf/util/json_util.h"

namespace allstop {
namespace {

int64_t Nanoseconds() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

int64_t CountVerified(const v1::RunJobResponse& /*response*/) { return 0; }

int64_t CountVerified(const v1::CancelJobsResponse& response) {
  int64_t count = 0;
  for (const v1::Job& job : response.jobs()) {
    count += std::ranges::count(job.parts(), v1::Part::VERIFIED, &v1::Part::outcome);
  }
  return response.store_error().empty() ? count : 0;
}

template <typename Request, typename Response>
absl::Status Time(EventLoop& loop, const rpc::Channel& head, const std::string& json) {
  Request request;
  if (!google::protobuf::util::JsonStringToMessage(json, &request).ok()) return Invalid(json);
  absl::Status status;
  const int64_t start = Nanoseconds();
  const auto call = head.Unary<Response>(request, kNever, [&](const auto& response) {
    const int64_t end = Nanoseconds();
    status = response.status();
    if (status.ok()) std::cout << start << ' ' << end << ' ' << CountVerified(*response) << '\n';
    loop.Stop();
  });
  loop.Run();
  return status;
}

absl::Status TimeCalls(const std::string& address, const std::string& directory) {
  const TlsFiles files{directory + "/ca.pem", directory + "/cert.pem", directory + "/key.pem"};
  ASSIGN_OR_RETURN(const TlsMaterial tls, files.Load());
  static auto& loop = *new EventLoop;
  const rpc::Channel head =
      rpc::Dialer(rpc::Runtime::Start(loop), tls).Dial({address, kHeadServerName});
  for (std::string verb, json; std::getline(std::cin >> verb, json);) {
    RETURN_IF_ERROR((verb == "run"
                         ? Time<v1::RunJobRequest, v1::RunJobResponse>
                         : Time<v1::CancelJobsRequest, v1::CancelJobsResponse>)(loop, head, json));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace allstop

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 3 ? allstop::TimeCalls(argv[1], argv[2]) : allstop::Invalid("see stopwatch.cc");
  if (!status.ok()) std::cerr << "stopwatch: " << status.message() << '\n';
  std::_Exit(status.ok() ? 0 : 1);
}
