#include "common/metrics/http_server.h"

#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <list>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"
#include "common/model/names.h"
#include "common/os/system.h"
#include "event2/buffer.h"
#include "event2/bufferevent.h"
#include "event2/event.h"
#include "event2/http.h"
#include "event2/listener.h"
#include "event2/thread.h"

namespace allstop::metrics {
namespace {

constexpr size_t kMostConnections = 16;
constexpr size_t kLongestRequest = 8192;
constexpr absl::Duration kConnectionLifetime = absl::Seconds(10);
// Keeps a flood of connections, or a lack of descriptors, from using up a core.
constexpr absl::Duration kAcceptPause = absl::Milliseconds(2);

template <auto kFree>
struct FreeWith {
  void operator()(auto* object) const { kFree(object); }
};

template <typename T, auto kFree>
using Owned = std::unique_ptr<T, FreeWith<kFree>>;

void PauseAccepting(evconnlistener* listener) {
  const auto resume = [](evutil_socket_t, int16_t, void* paused) {
    evconnlistener_enable(static_cast<evconnlistener*>(paused));
  };
  const timeval pause = absl::ToTimeval(kAcceptPause);
  if (event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume, listener,
                      &pause) == 0) {
    evconnlistener_disable(listener);
  }
}

absl::StatusOr<evconnlistener*> Listen(event_base* base, const std::string& host_and_port) {
  const absl::StatusOr<Address> address = Address::Parse(host_and_port);
  RETURN_IF_ERROR(address.status());
  const std::string host(absl::StripSuffix(absl::StripPrefix(address->host, "["), "]"));
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int error = getaddrinfo(host.c_str(), absl::StrCat(address->port).c_str(), &hints, &first);
  if (error != 0) return Refused(gai_strerror(error));
  const Owned<addrinfo, freeaddrinfo> found(first);
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    evconnlistener* listener = evconnlistener_new_bind(
        base, nullptr, nullptr, LEV_OPT_REUSEABLE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_CLOSE_ON_FREE,
        SOMAXCONN, each->ai_addr, each->ai_addrlen);
    if (listener != nullptr) return listener;
  }
  return ErrnoError("listen");
}

class LibeventServer : public HttpServer {
 public:
  explicit LibeventServer(Options options) : options_(std::move(options)) {}

  ~LibeventServer() override {
    if (!thread_.joinable()) return;
    event_base_loopexit(base_.get(), nullptr);
    thread_.join();
    // Freeing it closes the connections, which calls back into this object.
    http_.reset();
  }

  absl::Status Run() {
    if (!base_) return ErrnoError("event_base_new");
    ASSIGN_OR_RETURN(listener_, Listen(base_.get(), options_.address));
    published_.reset(event_new(base_.get(), -1, 0, OnPublished, this));
    http_.reset(evhttp_new(base_.get()));
    evhttp_bind_listener(http_.get(), listener_);
    evconnlistener_set_error_cb(listener_, [](auto* listener, void*) { PauseAccepting(listener); });
    // Otherwise libevent would refuse some methods itself, with 501 in place of 405.
    evhttp_set_allowed_methods(http_.get(), UINT16_MAX);
    evhttp_set_bevcb(http_.get(), OnAccepted, this);
    evhttp_set_gencb(http_.get(), OnRequest, this);
    thread_ = std::thread([this] { event_base_loop(base_.get(), EVLOOP_NO_EXIT_ON_EMPTY); });
    return absl::OkStatus();
  }

  void Publish(std::string page) override {
    {
      const std::lock_guard lock(page_mutex_);
      page_ = std::move(page);
    }
    event_active(published_.get(), 0, 0);
  }

 private:
  // libevent limits neither the number of connections nor their age. To do that, the server keeps a
  // reference to the stream of each, which also keeps its descriptor from being reused.
  struct Connection {
    LibeventServer* server;
    Owned<bufferevent, bufferevent_decref> stream;
    Owned<event, event_free> deadline;
    size_t received = 0;
    // Set while the client waits for the page.
    evhttp_request* waiting = nullptr;

    ~Connection() { evbuffer_remove_cb(bufferevent_get_input(stream.get()), OnInput, this); }

    // libevent then finds the socket closed, and frees what it has for the connection.
    void HangUp() const { shutdown(bufferevent_getfd(stream.get()), SHUT_RDWR); }
  };

  static bufferevent* OnAccepted(event_base* base, void* server) {
    auto& self = *static_cast<LibeventServer*>(server);
    PauseAccepting(self.listener_);
    if (self.connections_.size() == kMostConnections) {
      // The oldest client that is the cause of its own delay goes, so idlers cannot lock others
      // out.
      self.Drop(*std::ranges::find(self.connections_, nullptr, &Connection::waiting));
    }
    bufferevent* stream = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    ALLSTOP_CHECK(stream != nullptr);
    bufferevent_incref(stream);
    Connection& connection = self.connections_.emplace_back();
    connection.server = &self;
    connection.stream.reset(stream);
    connection.deadline.reset(evtimer_new(base, OnDeadline, &connection));
    const timeval lifetime = absl::ToTimeval(kConnectionLifetime);
    evtimer_add(connection.deadline.get(), &lifetime);
    evbuffer_add_cb(bufferevent_get_input(stream), OnInput, &connection);
    return stream;
  }

  static void OnInput(evbuffer* /*input*/, const evbuffer_cb_info* change, void* from) {
    auto& connection = *static_cast<Connection*>(from);
    connection.received += change->n_added;
    if (connection.received > kLongestRequest) connection.HangUp();
  }

  static void OnDeadline(evutil_socket_t /*none*/, int16_t /*events*/, void* expired) {
    auto& connection = *static_cast<Connection*>(expired);
    connection.server->Drop(connection);
  }

  static void OnRequest(evhttp_request* request, void* server) {
    auto& self = *static_cast<LibeventServer*>(server);
    evhttp_connection* http = evhttp_request_get_connection(request);
    evhttp_connection_set_closecb(http, OnClosed, server);
    const auto connection = self.Find(http);
    const char* path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    if (evhttp_request_get_command(request) != EVHTTP_REQ_GET) {
      evhttp_add_header(evhttp_request_get_output_headers(request), "Allow", "GET");
      self.Reply(request, HTTP_BADMETHOD, "");
    } else if (path == nullptr || path != self.options_.path) {
      self.Reply(request, HTTP_NOTFOUND, absl::StrCat("see ", self.options_.path, "\n"));
    } else if (connection == self.connections_.end() || !self.HasRoomToWait()) {
      self.Reply(request, HTTP_SERVUNAVAIL, "too many clients\n");
    } else {
      connection->waiting = request;
      if (!std::exchange(self.page_wanted_, true)) self.options_.on_page_wanted();
    }
  }

  static void OnPublished(evutil_socket_t /*none*/, int16_t /*events*/, void* server) {
    auto& self = *static_cast<LibeventServer*>(server);
    std::string page;
    {
      const std::lock_guard lock(self.page_mutex_);
      page.swap(self.page_);
    }
    self.page_wanted_ = false;
    for (auto next = self.connections_.begin(); next != self.connections_.end();) {
      if (evhttp_request* request = std::exchange(next++->waiting, nullptr)) {
        self.Reply(request, HTTP_OK, page);
      }
    }
  }

  static void OnClosed(evhttp_connection* http, void* server) {
    auto& self = *static_cast<LibeventServer*>(server);
    const auto connection = self.Find(http);
    if (connection != self.connections_.end()) self.connections_.erase(connection);
  }

  std::list<Connection>::iterator Find(evhttp_connection* http) {
    const bufferevent* stream = evhttp_connection_get_bufferevent(http);
    return std::ranges::find_if(
        connections_, [&](const Connection& each) { return each.stream.get() == stream; });
  }

  // A client that waits for the page is not dropped for a new one, so one place stays free of them.
  bool HasRoomToWait() const {
    const size_t waiting =
        std::ranges::count_if(connections_, [](const Connection& each) { return each.waiting; });
    return waiting + 1 < kMostConnections;
  }

  void Drop(const Connection& connection) {
    connection.HangUp();
    evhttp_request* request = connection.waiting;
    connections_.remove_if([&](const Connection& each) { return &each == &connection; });
    // libevent keeps a request until it has been answered, even if nobody will read the answer.
    if (request != nullptr) Reply(request, HTTP_SERVUNAVAIL, "");
  }

  void Reply(evhttp_request* request, int code, const std::string& body) const {
    evkeyvalq* headers = evhttp_request_get_output_headers(request);
    evhttp_add_header(headers, "Content-Type", options_.content_type.c_str());
    evhttp_add_header(headers, "Content-Length", absl::StrCat(body.size()).c_str());
    evhttp_add_header(headers, "Connection", "close");
    evbuffer_add(evhttp_request_get_output_buffer(request), body.data(), body.size());
    evhttp_send_reply(request, code, nullptr, nullptr);
  }

  const Options options_;
  const Owned<event_base, event_base_free> base_{event_base_new()};
  Owned<evhttp, evhttp_free> http_;
  // Owned by `http_`.
  evconnlistener* listener_ = nullptr;
  // The oldest first.
  std::list<Connection> connections_;
  bool page_wanted_ = false;

  std::mutex page_mutex_;
  std::string page_;
  Owned<event, event_free> published_;
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(Options options) {
  // libevent would write its warnings to standard error, where a stranger could make it block.
  event_set_log_callback([](int, const char*) {});
  evthread_use_pthreads();
  auto server = std::make_unique<LibeventServer>(std::move(options));
  RETURN_IF_ERROR(server->Run());
  return server;
}

}  // namespace allstop::metrics
