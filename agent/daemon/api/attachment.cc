#include "agent/daemon/api/attachment.h"

#include "agent/daemon/driver/pinned_parts.h"
#include "common/os/background.h"
#include "common/os/system.h"
#include "common/part/job_socket.h"

namespace allstop::agent {
namespace {

constexpr absl::Duration kStartPatience = absl::Seconds(10);

// Unset while the part may yet start.
std::optional<absl::Status> HasStarted(const State& state, const std::string& job_id) {
  const Part* part = Find(state.parts, job_id);
  if (part == nullptr) return std::nullopt;
  if (part->gone()) return Refused("the part is already gone");
  if (part->report().receipt().has_start_time()) return absl::OkStatus();
  return std::nullopt;
}

class Attaching : public std::enable_shared_from_this<Attaching> {
 public:
  Attaching(Driver& driver, const v1::AttachResourcesRequest& request, Driver::Reply reply)
      : driver_(driver),
        job_id_(request.job_id()),
        reply_(std::move(reply)),
        part_(driver, {job_id_}) {
    for (const v1::Resource& resource : request.resources()) {
      *attachment_.add_tracked()->mutable_resource() = resource;
    }
    timer_ = driver.loop().At(deadline_, [] {});
    observer_ = driver.Observe([this] { Advance(); });
  }

 private:
  void Advance() {
    const auto self = shared_from_this();  // An answer ends the subscription that holds this.
    std::optional<absl::Status> started = HasStarted(driver_.state(), job_id_);
    if (!started && BootNow() >= deadline_) started = Refused("the part has not started");
    if (!started) return;
    observer_ = {};
    if (!started->ok()) return Answer(*started);
    const std::string directory = driver_.config().RuntimeDirectory(driver_.state(), job_id_);
    InBackground(
        driver_.loop(),
        [directory, attachment = attachment_] { return Attach(directory, attachment); },
        [weak = weak_from_this()](const absl::Status& status) {
          if (const auto alive = weak.lock()) alive->Answer(status);
        });
  }

  void Answer(const absl::Status& status) {
    wire::Answer answer;
    if (!status.ok()) answer.set_error(MessageOf(status));
    reply_(answer);
  }

  Driver& driver_;
  const std::string job_id_;
  const Driver::Reply reply_;
  PinnedParts part_;
  const BootTime deadline_ = BootNow() + kStartPatience;
  wire::Attachment attachment_;
  Subscription timer_;
  Subscription observer_;
};

// The head asks with no resources in order to learn that what it has sent before, such as a job's
// header, would survive a restart.
Subscription AnswerOnceStored(Driver& driver, const std::string& job_id,
                              const Driver::Reply& reply) {
  struct Wait {
    PinnedParts part;
    std::optional<Revision> revision;
    bool answered = false;
  };
  const std::shared_ptr<Wait> wait(new Wait{.part = {driver, {job_id}}});
  return driver.Observe([&driver, wait, reply] {
    // An order for a finished part is in the journal only once that has been looked up.
    std::optional<absl::Status> status = wait->part.Result();
    if (!status || wait->answered) return;
    const Journal& journal = driver.state().journal;
    if (!wait->revision) wait->revision = journal.latest();
    if (!journal.Settled(*wait->revision)) return;
    if (!journal.Stored(*wait->revision)) status = journal.error();
    wait->answered = true;
    wire::Answer answer;
    if (!status->ok()) answer.set_error(MessageOf(*status));
    const Driver::Reply last = reply;  // An answer ends the subscription that holds `reply`.
    last(answer);
  });
}

}  // namespace

Subscription AttachToPart(Driver& driver, const v1::AttachResourcesRequest& request,
                          const Driver::Reply& reply) {
  if (request.resources().empty()) return AnswerOnceStored(driver, request.job_id(), reply);
  return Owning(std::make_shared<Attaching>(driver, request, reply));
}

}  // namespace allstop::agent
