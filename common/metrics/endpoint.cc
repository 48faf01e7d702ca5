#include "common/metrics/endpoint.h"

#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/model/names.h"
#include "common/os/system.h"

namespace allstop::metrics {
namespace {

constexpr size_t kMostConnections = 16;
constexpr size_t kLongestRequest = 8192;
constexpr absl::Duration kConnectionLifetime = absl::Seconds(10);
// Keeps a flood of connections, or a lack of descriptors, from using up a core.
constexpr absl::Duration kAcceptPause = absl::Milliseconds(2);
constexpr absl::Duration kSendPause = absl::Milliseconds(20);
// After a collection, the daemon's loop is left alone for the longer of these.
constexpr absl::Duration kShortestRest = absl::Milliseconds(100);
constexpr int kRestPerWork = 20;

using Response = std::shared_ptr<const std::string>;

Response MakeResponse(absl::string_view status, absl::string_view body,
                      absl::string_view headers = "") {
  return std::make_shared<const std::string>(absl::StrCat(
      "HTTP/1.1 ", status, "\r\n", headers,
      "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: ", body.size(),
      "\r\nConnection: close\r\n\r\n", body));
}

// Null if the request is a scrape.
Response RefusalOf(absl::string_view request) {
  const std::vector<absl::string_view> words =
      absl::StrSplit(request.substr(0, request.find_first_of("\r\n")), ' ');
  if (words.size() != 3 || !absl::StartsWith(words[2], "HTTP/1.")) {
    return MakeResponse("400 Bad Request", "expected HTTP/1.1\n");
  }
  if (words[0] != "GET") return MakeResponse("405 Method Not Allowed", "", "Allow: GET\r\n");
  if (words[1].substr(0, words[1].find('?')) != "/metrics") {
    return MakeResponse("404 Not Found", "see /metrics\n");
  }
  return nullptr;
}

absl::StatusOr<Fd> Listen(const std::string& listen) {
  const absl::StatusOr<Address> address = Address::Parse(listen);
  RETURN_IF_ERROR(address.status());
  const std::string host(absl::StripSuffix(absl::StripPrefix(address->host, "["), "]"));
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error = getaddrinfo(host.c_str(), absl::StrCat(address->port).c_str(), &hints, &found);
  if (error != 0) return Refused(gai_strerror(error));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);

  absl::Status failure;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    Fd listener(socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    const int on = 1;
    if (listener.valid() &&
        setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        bind(listener.get(), each->ai_addr, each->ai_addrlen) == 0 &&
        ::listen(listener.get(), SOMAXCONN) == 0) {
      return listener;
    }
    failure = ErrnoError("listen");
  }
  return failure;
}

// All but Collect runs on the endpoint's own thread.
class Endpoint {
 public:
  Endpoint(EventLoop& daemon_loop, Fd listener, std::function<void(Page&)> collect)
      : daemon_loop_(daemon_loop), collect_(std::move(collect)), listener_(std::move(listener)) {
    AwaitConnection();
    thread_ = std::thread([this] { loop_.Run(); });
  }

  ~Endpoint() {
    loop_.Post([this] { loop_.Stop(); });
    thread_.join();
  }

 private:
  struct Connection {
    Fd socket;
    std::string request;
    bool awaits_page = false;
    Response response;
    size_t sent = 0;
    Subscription next_step;
    Subscription deadline;
  };

  void AwaitConnection() {
    accepting_ = loop_.WhenReadable(listener_.get(), [this] { Accept(); });
  }

  void Accept() {
    accepting_ = loop_.After(kAcceptPause, [this] { AwaitConnection(); });
    Fd socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!socket.valid()) return;
    if (connections_.size() == kMostConnections) {
      // The oldest that is itself the cause of its delay, so that idlers cannot lock a scraper out.
      const auto idler = std::find_if(connections_.begin(), connections_.end(),
                                      [](const auto& entry) { return !entry.second.awaits_page; });
      if (idler == connections_.end()) return;
      connections_.erase(idler);
    }
    const uint64_t id = next_id_++;
    Connection& connection = connections_[id];
    connection.socket = std::move(socket);
    connection.next_step = loop_.WhenReadable(connection.socket.get(), [this, id] { Read(id); });
    connection.deadline = loop_.After(kConnectionLifetime, [this, id] { Close(id); });
  }

  void Close(uint64_t id) { connections_.erase(id); }

  void Read(uint64_t id) {
    Connection& connection = connections_.at(id);
    std::string& request = connection.request;
    std::array<char, kLongestRequest> buffer;
    const ssize_t count =
        recv(connection.socket.get(), buffer.data(), kLongestRequest - request.size(), 0);
    if (count < 0 && errno == EAGAIN) return;
    if (count <= 0) return Close(id);
    request.append(buffer.data(), count);
    if (!absl::StrContains(request, "\n\r\n") && !absl::StrContains(request, "\n\n")) {
      if (request.size() == kLongestRequest) Close(id);
      return;
    }
    connection.next_step = {};
    connection.response = RefusalOf(request);
    if (connection.response) return Send(id);
    connection.awaits_page = true;
    if (std::exchange(collecting_, true)) return;
    rest_ = loop_.At(rested_at_, [this] { daemon_loop_.Post([this] { Collect(); }); });
  }

  void Collect() {
    const BootTime start = BootNow();
    Page page;
    collect_(page);
    const absl::Duration work = BootNow() - start;
    loop_.Post([this, work, page = std::move(page)]() mutable { OnCollected(page, work); });
  }

  void OnCollected(Page& page, absl::Duration work) {
    collecting_ = false;
    // The cap is for a daemon that was paused in the middle of a collection.
    rested_at_ =
        BootNow() + std::clamp(kRestPerWork * work, kShortestRest, kConnectionLifetime / 2);
    page.Gauge("process_start_time_seconds", "When the daemon started, since the Unix epoch.",
               absl::ToDoubleSeconds(start_time_ - absl::UnixEpoch()));
    const Response response = MakeResponse("200 OK", page.text());
    for (auto next = connections_.begin(); next != connections_.end();) {
      auto& [id, connection] = *next++;
      if (!std::exchange(connection.awaits_page, false)) continue;
      connection.response = response;
      Send(id);
    }
  }

  void Send(uint64_t id) {
    Connection& connection = connections_.at(id);
    const std::string& response = *connection.response;
    const ssize_t count = send(connection.socket.get(), response.data() + connection.sent,
                               response.size() - connection.sent, MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN) return Close(id);
    if (count > 0) connection.sent += count;
    if (connection.sent == response.size()) return Close(id);
    connection.next_step = loop_.After(kSendPause, [this, id] { Send(id); });
  }

  EventLoop& daemon_loop_;
  const std::function<void(Page&)> collect_;
  const absl::Time start_time_ = absl::Now();
  EventLoop loop_;
  Fd listener_;
  Subscription accepting_;
  uint64_t next_id_ = 0;
  std::map<uint64_t, Connection> connections_;
  bool collecting_ = false;
  BootTime rested_at_;
  Subscription rest_;
  std::thread thread_;
};

}  // namespace

absl::StatusOr<Subscription> Serve(EventLoop& loop, const std::string& listen,
                                   std::function<void(Page&)> collect) {
  absl::StatusOr<Fd> listener = Listen(listen);
  if (!listener.ok()) return Annotate(listener.status(), "cannot serve metrics on " + listen);
  return Holding(std::make_unique<Endpoint>(loop, *std::move(listener), std::move(collect)));
}

}  // namespace allstop::metrics
