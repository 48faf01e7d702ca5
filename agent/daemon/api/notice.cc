#include "agent/daemon/api/notice.h"

#include <memory>

#include "common/os/background.h"
#include "common/part/job_socket.h"

namespace allstop::agent {

Subscription SendNotice(Driver& driver, const v1::SignalJobRequest& request,
                        const Driver::Reply& reply) {
  const Part* part = Find(driver.state().parts, request.job_id());
  if (part == nullptr || part->gone() || !part->report().receipt().has_start_time()) {
    wire::Answer answer;
    if (part == nullptr || !part->gone()) answer.set_error("the part has not started");
    reply(answer);
    return {};
  }
  const auto owned = std::make_shared<Driver::Reply>(reply);
  InBackground(
      driver.loop(),
      [directory = driver.config().RuntimeDirectory(driver.state(), request.job_id()), request] {
        return NotifyPart(directory, request);
      },
      [weak = std::weak_ptr(owned)](const v1::SignalJobResponse::Result& result) {
        wire::Answer answer;
        *answer.mutable_signalled() = result;
        if (const auto alive = weak.lock()) (*alive)(answer);
      });
  return Owning(owned);
}

}  // namespace allstop::agent
