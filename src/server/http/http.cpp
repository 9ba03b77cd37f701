// The HTTP/1.1 server. Boost.Beast parses requests and Boost.Asio does the I/O, all on one network
// thread. No other file includes Boost, which is slow to compile.

#include "server/http/http.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <boost/asio/basic_socket_acceptor.hpp>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/http/parser.hpp>
#include <filesystem>
#include <functional>
#include <list>
#include <mutex>
#include <set>
#include <thread>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "os/network.h"

namespace onebit::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using Clock = std::chrono::steady_clock;
using BoostError = boost::system::error_code;
using Tcp = asio::ip::tcp;
using Protocol = asio::generic::stream_protocol;  // TCP, or a Unix socket
using Socket = Protocol::socket;

// How often timeouts and heartbeats are checked.
constexpr auto kTick = std::chrono::milliseconds(100);
// Closing a socket with unread bytes resets the connection, and the client may lose the response.
// So a closing connection keeps reading for this long.
constexpr double kLingerSeconds = 5;
constexpr size_t kReadBytes = 16 << 10;
// Request bodies up to this size do not count against HttpOptions::pending_body_bytes, because the
// connection limit already bounds them.
constexpr size_t kSmallBodyBytes = 64 << 10;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

void log_failure(const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception& error) {
    log_error(fmt::format("a connection failed: {}", error.what()));
  }
}

// A Beast body that grows as bytes arrive. Beast's string_body allocates all that Content-Length
// announces at once.
struct GrowingBody {
  // NOLINTBEGIN(readability-identifier-naming, readability-convert-member-functions-to-static):
  // Beast's
  using value_type = std::string;

  struct reader {
    template <class Header>
    reader(Header& /*header*/, std::string& target) : body(target) {}

    void init(const boost::optional<uint64_t>& /*length*/, BoostError& error) { error = {}; }
    void finish(BoostError& error) { error = {}; }

    size_t put(const asio::const_buffer& bytes, BoostError& error) {
      error = {};
      body.append(static_cast<const char*>(bytes.data()), bytes.size());
      return bytes.size();
    }

    std::string& body;
  };
  // NOLINTEND(readability-identifier-naming, readability-convert-member-functions-to-static)
};

// One request body's share of HttpOptions::pending_body_bytes, the limit on all bodies not yet
// parsed. It gives the share back when it is destroyed.
class BodyCharge {
 public:
  explicit BodyCharge(std::shared_ptr<std::atomic<size_t>> total) : total_(std::move(total)) {}
  BodyCharge(const BodyCharge&) = delete;
  BodyCharge& operator=(const BodyCharge&) = delete;
  ~BodyCharge() { *total_ -= bytes_; }

  size_t bytes() const { return bytes_; }
  void grow_to(size_t bytes) { *total_ += bytes - std::exchange(bytes_, bytes); }

 private:
  std::shared_ptr<std::atomic<size_t>> total_;
  size_t bytes_ = 0;
};

class Connection;

// The state that all connections share. Other threads may use only `io`, `unanswered`,
// `pending_bytes` and post().
struct ServerContext {
  HttpOptions options;
  HttpHandler* handler = nullptr;
  std::atomic<int> unanswered = 0;
  std::shared_ptr<std::atomic<size_t>> pending_bytes = std::make_shared<std::atomic<size_t>>(0);
  asio::io_context io{1};
  std::mutex posted_mutex;
  std::vector<std::function<void()>> posted;
  std::set<std::shared_ptr<Connection>> connections;

  // Runs `work` on the network thread. Work that is posted together, such as one decode step's
  // tokens, wakes the thread only once, because each wake-up is a system call.
  void post(std::function<void()> work) {
    const std::lock_guard lock(posted_mutex);
    if (posted.empty()) asio::post(io, [this] { run_posted(); });
    posted.push_back(std::move(work));
  }

  void run_posted() {
    std::unique_lock lock(posted_mutex);
    const std::vector<std::function<void()>> taken = std::exchange(posted, {});
    lock.unlock();
    for (const auto& work : taken) log_failure(work);
  }
};

// Forwards each call to its connection on the network thread, until it is detached.
class ConnectionResponder final : public Responder,
                                  public std::enable_shared_from_this<ConnectionResponder> {
 public:
  ConnectionResponder(ServerContext& context, Connection& connection)
      : context_(context), connection_(&connection) {}

  void add_header(std::string name, std::string value) override;
  void send(HttpResponse response) override;
  void begin_stream(StreamKeepalive keepalive) override;
  void write(std::string text) override;
  void end(std::string text) override;
  bool gone() const override { return connection_ == nullptr; }

  void detach() { connection_ = nullptr; }

 private:
  template <class Work>
  void post(Work work) {
    context_.post([self = shared_from_this(), work = std::move(work)] {
      if (Connection* connection = self->connection_) work(*connection);
    });
  }

  ServerContext& context_;
  std::atomic<Connection*> connection_;  // dereferenced only on the network thread
};

// One client connection, as a state machine over Phase. A read is always pending, so that a
// disconnect is noticed even while a response is being generated.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(ServerContext& context, Socket socket, Binding binding)
      : context_(context), socket_(std::move(socket)), binding_(binding) {}

  void start() {
    await_request();
    read();
  }

  bool idle() const { return phase_ == Phase::kIdle || phase_ == Phase::kLingering; }
  Clock::time_point since() const { return since_; }

  void close() {
    if (phase_ == Phase::kClosed) return;
    enter(Phase::kClosed);
    BoostError ignored;
    std::ignore = socket_.close(ignored);
    context_.connections.erase(shared_from_this());
  }

  // Sends an error before the whole request has been read, and then closes the connection.
  void refuse(int status, const std::string& message) {
    keep_alive_ = false;
    send(context_.handler->format_error(status, message));
  }

  void add_header(const std::string& name, const std::string& value) {
    response_headers_.emplace_back(name, value);
  }

  void send(const HttpResponse& response) {
    if (abort_event_) return end({});
    write_head(response, response.status == 204
                             ? ""
                             : fmt::format("Content-Length: {}\r\n", response.body.size()));
    if (!head_only_) queued_ += response.body;
    enter(Phase::kFlushing);
    flush();
  }

  void begin_stream(const StreamKeepalive& keepalive) {
    heartbeat_ = keepalive.heartbeat;
    abort_event_ = keepalive.abort_event;
    next_number_ = keepalive.numbered ? std::optional<int64_t>(0) : std::nullopt;
    keep_alive_ = keep_alive_ && chunked_;
    write_head({.type = keepalive.type,
                .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}}},
               chunked_ ? "Transfer-Encoding: chunked\r\n" : "");
    flush();
  }

  void write(const std::string& text) {
    queue_chunk(text);
    flush();
  }

  void end(const std::string& text) {
    queue_chunk(text);
    if (chunked_) queued_ += "0\r\n\r\n";
    enter(Phase::kFlushing);
    flush();
  }

  void abandon(const HttpResponse& response) {
    if (phase_ != Phase::kAnswering) return;
    if (abort_event_) return end(*abort_event_);
    send(response);
  }

  void check_timeouts() {
    const HttpOptions& options = context_.options;
    const double waited = seconds_since(since_);
    const bool unread = !sending_.empty() && seconds_since(last_write_) > options.timeout;
    if (unread ||
        (idle() && waited > (phase_ == Phase::kIdle ? options.timeout : kLingerSeconds))) {
      close();
    } else if (phase_ == Phase::kReading && waited > options.timeout) {
      refuse(408, fmt::format("the request did not arrive whole within {} s", options.timeout));
    } else if (phase_ == Phase::kAnswering && abort_event_ && sending_.empty() &&
               options.heartbeat > 0 && seconds_since(last_write_) >= options.heartbeat) {
      write(heartbeat_);
    }
  }

 private:
  enum class Phase { kIdle, kReading, kAnswering, kFlushing, kLingering, kClosed };

  void enter(Phase phase) {
    const auto is_unanswered = [](Phase which) {
      return which == Phase::kAnswering || which == Phase::kFlushing ? 1 : 0;
    };
    context_.unanswered += is_unanswered(phase) - is_unanswered(phase_);
    if (responder_) std::exchange(responder_, nullptr)->detach();
    if (phase_ == Phase::kReading) {
      std::string().swap(parser_->get().body());
      charge_.reset();
    }
    phase_ = phase;
    since_ = Clock::now();
  }

  void await_request() {
    enter(Phase::kIdle);
    parser_.emplace();
    parser_->header_limit(context_.options.header_bytes);
    parser_->body_limit(context_.options.body_bytes);
    request_.reset();
    response_headers_.clear();
    abort_event_.reset();
    head_only_ = false;
  }

  void read() {
    socket_.async_read_some(asio::buffer(read_buffer_),
                            [self = shared_from_this()](const BoostError& error, size_t size) {
                              if (error || self->phase_ == Phase::kClosed) return self->close();
                              self->on_bytes({self->read_buffer_.data(), size});
                              if (self->phase_ != Phase::kClosed) self->read();
                            });
  }

  void on_bytes(std::string_view bytes) {
    const bool expected = phase_ == Phase::kIdle || phase_ == Phase::kReading;
    if (!expected && !keep_alive_) return;
    received_ += bytes;
    parse();
    if (received_.size() <= context_.options.header_bytes + kReadBytes) return;
    if (phase_ == Phase::kReading) return refuse(400, "a chunk's header is too long");
    // The client pipelined too much. Drop it, and close after the current response.
    keep_alive_ = false;
    received_.clear();
  }

  void parse() {
    if (phase_ == Phase::kIdle && !received_.empty()) enter(Phase::kReading);
    while (phase_ == Phase::kReading && !received_.empty()) {
      BoostError error;
      received_.erase(0,
                      parser_->put(asio::const_buffer(received_.data(), received_.size()), error));
      if (error == http::error::need_more) return;
      if (error) return refuse_for_parse_error(error);
      if (!request_ && parser_->is_header_done()) check_headers();
      if (phase_ == Phase::kReading) charge_body();
      if (phase_ == Phase::kReading && parser_->is_done()) dispatch();
    }
  }

  // Counts this request's body against the limit on all bodies not yet parsed. Over the limit, the
  // oldest upload is refused first, so stalled uploads cannot keep a new request out.
  void charge_body() {
    const size_t bytes = parser_->get().body().capacity();
    if (bytes <= kSmallBodyBytes) return;
    if (!charge_) charge_ = std::make_shared<BodyCharge>(context_.pending_bytes);
    charge_->grow_to(bytes);
    while (charge_ && *context_.pending_bytes > context_.options.pending_body_bytes) {
      Connection* oldest = this;
      for (const auto& other : context_.connections) {
        if (other->charge_ && other->since_ < oldest->since_) oldest = other.get();
      }
      oldest->refuse(503, fmt::format("the bodies of pending requests fill the limit of {}",
                                      format_bytes(context_.options.pending_body_bytes)));
    }
  }

  void refuse_for_parse_error(const BoostError& error) {
    if (error == http::error::body_limit) {
      refuse(413, fmt::format("the body is larger than the limit of {}",
                              format_bytes(context_.options.body_bytes)));
    } else if (error == http::error::header_limit) {
      refuse(431, fmt::format("the headers are larger than the limit of {}",
                              format_bytes(context_.options.header_bytes)));
    } else {
      refuse(400, fmt::format("this is not valid HTTP: {}", error.message()));
    }
  }

  void check_headers() {
    const auto& head = parser_->get();
    const std::string target(head.target());
    const size_t mark = std::min(target.find('?'), target.size());
    request_ = {std::string(head.method_string()), target.substr(0, mark),
                target.substr(std::min(mark + 1, target.size()))};
    for (const auto& field : head) {
      std::string name(field.name_string());
      for (char& letter : name)
        letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
      request_->headers.emplace_back(std::move(name), std::string(field.value()));
    }
    request_->binding = binding_;
    head_only_ = request_->method == "HEAD";
    if (head_only_) request_->method = "GET";
    chunked_ = head.version() >= 11;
    keep_alive_ = head.keep_alive();
    if (const std::optional<HttpResponse> answer =
            context_.handler->check_headers(*request_, response_headers_)) {
      keep_alive_ = keep_alive_ && parser_->is_done();
      send(*answer);
    } else if (head.count(http::field::transfer_encoding) > 0 &&
               !boost::beast::iequals(head[http::field::transfer_encoding], "chunked")) {
      refuse(501, "the only Transfer-Encoding that is implemented is 'chunked'");
    } else if (chunked_ && boost::beast::iequals(head[http::field::expect], "100-continue")) {
      queued_ += "HTTP/1.1 100 Continue\r\n\r\n";
      flush();
    }
  }

  void dispatch() {
    request_->body = std::move(parser_->get().body());
    request_->body_charge = std::move(charge_);
    enter(Phase::kAnswering);
    responder_ = std::make_shared<ConnectionResponder>(context_, *this);
    context_.handler->handle(std::move(*request_), responder_);
  }

  void write_head(const HttpResponse& response, std::string_view framing) {
    const std::string reason(http::obsolete_reason(http::int_to_status(response.status)));
    queued_ +=
        fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\nConnection: {}\r\n{}", response.status,
                    reason, response.type, keep_alive_ ? "keep-alive" : "close", framing);
    for (const Headers* headers : {&response.headers, &std::as_const(response_headers_)}) {
      for (const auto& [name, value] : *headers) queued_ += fmt::format("{}: {}\r\n", name, value);
    }
    queued_ += "\r\n";
  }

  void queue_chunk(std::string text) {
    for (size_t at = 0; next_number_ && (at = text.find(kNumberMark, at)) != std::string::npos;) {
      text.replace(at, 1, std::to_string((*next_number_)++));
    }
    if (!text.empty())
      queued_ += chunked_ ? fmt::format("{:x}\r\n{}\r\n", text.size(), text) : text;
  }

  // Starts writing `queued_`. Whatever is queued during a write goes out together in the next one.
  void flush() {
    if (!sending_.empty()) return;
    if (queued_.empty()) return after_flush();
    sending_.swap(queued_);
    sent_ = 0;
    write_some();
  }

  void write_some() {
    last_write_ = Clock::now();
    socket_.async_write_some(asio::const_buffer(sending_.data() + sent_, sending_.size() - sent_),
                             [self = shared_from_this()](const BoostError& error, size_t size) {
                               if (error || self->phase_ == Phase::kClosed) return self->close();
                               self->sent_ += size;
                               if (self->sent_ < self->sending_.size()) return self->write_some();
                               std::string().swap(self->sending_);
                               self->flush();
                             });
  }

  void after_flush() {
    if (phase_ != Phase::kFlushing) return;
    if (keep_alive_) {
      await_request();
      return parse();
    }
    enter(Phase::kLingering);
    BoostError ignored;
    std::ignore = socket_.shutdown(Socket::shutdown_send, ignored);
  }

  ServerContext& context_;
  Socket socket_;
  const Binding binding_;
  Phase phase_ = Phase::kIdle;
  Clock::time_point since_;  // when the phase began
  Clock::time_point last_write_;

  std::array<char, kReadBytes> read_buffer_{};
  std::string received_;  // bytes that have not been parsed yet
  std::optional<http::request_parser<GrowingBody>> parser_;
  std::shared_ptr<BodyCharge> charge_;  // set while a large body is arriving
  std::optional<HttpRequest> request_;  // set once the headers have been read
  bool keep_alive_ = false;
  bool chunked_ = true;
  bool head_only_ = false;

  std::shared_ptr<ConnectionResponder> responder_;  // set during Phase::kAnswering
  Headers response_headers_;
  std::string heartbeat_;
  std::optional<std::string> abort_event_;  // set once a stream has begun
  // What the next kNumberMark in the stream becomes; absent if events are not numbered.
  std::optional<int64_t> next_number_;
  std::string queued_;
  std::string sending_;
  size_t sent_ = 0;
};

void ConnectionResponder::add_header(std::string name, std::string value) {
  post([name = std::move(name), value = std::move(value)](Connection& connection) {
    connection.add_header(name, value);
  });
}

void ConnectionResponder::send(HttpResponse response) {
  post([response = std::move(response)](Connection& connection) { connection.send(response); });
}

void ConnectionResponder::begin_stream(StreamKeepalive keepalive) {
  post([keepalive = std::move(keepalive)](Connection& connection) {
    connection.begin_stream(keepalive);
  });
}

void ConnectionResponder::write(std::string text) {
  post([text = std::move(text)](Connection& connection) { connection.write(text); });
}

void ConnectionResponder::end(std::string text) {
  post([text = std::move(text)](Connection& connection) { connection.end(text); });
}

// Resolves a host name. An IPv4 address is preferred, because every client of "localhost" can reach
// it.
Tcp::endpoint resolve(asio::io_context& io, std::string host, int port) {
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const auto found = Tcp::resolver(io).resolve(
      host, std::to_string(port), Tcp::resolver::passive | Tcp::resolver::numeric_service);
  for (const auto& entry : found) {
    if (entry.endpoint().address().is_v4()) return entry.endpoint();
  }
  return found.begin()->endpoint();
}

// One listening socket. Its functions throw boost::system::system_error.
struct ListenSocket {
  explicit ListenSocket(asio::io_context& context) : io(context), acceptor(context) {}
  ListenSocket(const ListenSocket&) = delete;
  ListenSocket& operator=(const ListenSocket&) = delete;
  ~ListenSocket() { close(); }

  // Returns the port, which the system chooses if `port` is 0. With `v6_only`, "::" leaves
  // 0.0.0.0 to another listener.
  int listen_on_tcp(const std::string& host, int port, bool v6_only) {
    const Tcp::endpoint wanted = resolve(io, host, port);
    const asio::ip::address address = wanted.address();
    Tcp::acceptor tcp(io, wanted.protocol());
    os::prepare_listener(static_cast<intptr_t>(tcp.native_handle()));
    if (v6_only && address.is_v6()) tcp.set_option(asio::ip::v6_only(true));
    tcp.bind(wanted);
    tcp.listen();
    port = tcp.local_endpoint().port();
    acceptor = std::move(tcp);
    binding = address.is_loopback() ? Binding::kLoopback : Binding::kNetwork;
    url =
        fmt::format("http://{}:{}",
                    address.is_v6() ? "[" + address.to_string() + "]" : address.to_string(), port);
    return port;
  }

  // Replaces a stale socket file, such as a killed server leaves, but not one that is being
  // listened on.
  void listen_on_unix_socket(const std::string& path) {
    using Local = asio::local::stream_protocol;
    const Local::endpoint endpoint(path);
    if (std::error_code ignored; std::filesystem::is_socket(path, ignored)) {
      BoostError error;
      std::ignore = Local::socket(io).connect(endpoint, error);
      if (error == asio::error::connection_refused) std::filesystem::remove(path, ignored);
    }
    acceptor = Local::acceptor(io, endpoint, false);
    binding = Binding::kUnixSocket;
    socket_path = path;
    url = "unix://" + path;
  }

  void close() {
    BoostError error;
    std::ignore = acceptor.close(error);
    if (std::error_code ignored; !socket_path.empty())
      std::filesystem::remove(std::exchange(socket_path, {}), ignored);
  }

  asio::io_context& io;
  asio::basic_socket_acceptor<Protocol> acceptor;
  Binding binding = Binding::kLoopback;
  std::string url;
  std::string socket_path;
  bool accepting = false;
};

}  // namespace

struct HttpServer::State : ServerContext {
  std::list<ListenSocket> listeners;
  asio::steady_timer timer{io};
  bool ticking = false;
  std::thread thread;

  void accept(ListenSocket& listener) {
    if (std::exchange(listener.accepting, true)) return;
    listener.acceptor.async_accept([this, &listener](const BoostError& error, Socket socket) {
      listener.accepting = false;
      if (!ticking) tick();
      if (error) return;  // probably out of file descriptors; the next tick retries
      accept(listener);
      add_connection(std::move(socket), listener.binding);
    });
  }

  void add_connection(Socket socket, Binding binding) {
    BoostError ignored;
    std::ignore = socket.set_option(Tcp::no_delay(true), ignored);
    const bool has_room = std::ssize(connections) < options.connections || close_longest_idle();
    const auto connection = std::make_shared<Connection>(*this, std::move(socket), binding);
    connections.insert(connection);
    connection->start();
    if (!has_room)
      connection->refuse(503, fmt::format("all {} connections are in use", options.connections));
  }

  bool close_longest_idle() {
    std::shared_ptr<Connection> oldest;
    for (const auto& connection : connections) {
      if (connection->idle() && (!oldest || connection->since() < oldest->since()))
        oldest = connection;
    }
    if (oldest) oldest->close();
    return oldest != nullptr;
  }

  // Returns a copy of `connections`, which changes whenever a connection closes.
  std::vector<std::shared_ptr<Connection>> all() const {
    return {connections.begin(), connections.end()};
  }

  void tick() {
    ticking = true;
    timer.expires_after(kTick);
    timer.async_wait([this](const BoostError&) {
      ticking = false;
      for (ListenSocket& listener : listeners) accept(listener);
      if (!connections.empty()) tick();
      for (const auto& connection : all()) connection->check_timeouts();
    });
  }

  void run() {
    while (!io.stopped()) log_failure([this] { io.run(); });
    for (const auto& connection : all()) connection->close();
    for (ListenSocket& listener : listeners) listener.close();
  }
};

HttpServer::HttpServer(const HttpOptions& options) : state_(std::make_unique<State>()) {
  state_->options = options;
  os::allow_many_connections();
  const auto is_path = [](const std::string& host) { return host.ends_with(".sock"); };
  const bool several_tcp = std::ranges::count_if(options.hosts, std::not_fn(is_path)) > 1;
  int port = options.port;  // with port 0, all listeners share the port that the first one gets
  for (const std::string& host : options.hosts) {
    ListenSocket& listener = state_->listeners.emplace_back(state_->io);
    try {
      if (is_path(host)) {
        listener.listen_on_unix_socket(host);
      } else {
        port = listener.listen_on_tcp(host, port, several_tcp);
      }
    } catch (const boost::system::system_error& error) {
      fail(ErrorCode::kIo, "cannot listen on {}{}: {}", printable(host),
           is_path(host) ? "" : fmt::format(" port {}", port), error.code().message());
    }
  }
}

HttpServer::~HttpServer() { stop(); }

std::vector<std::string> HttpServer::urls() const {
  std::vector<std::string> urls;
  for (const ListenSocket& listener : state_->listeners) urls.push_back(listener.url);
  return urls;
}

bool HttpServer::on_network() const {
  return std::ranges::count(state_->listeners, Binding::kNetwork, &ListenSocket::binding) > 0;
}

void HttpServer::start(HttpHandler& handler) {
  state_->handler = &handler;
  for (ListenSocket& listener : state_->listeners) state_->accept(listener);
  state_->thread = std::thread([this] { state_->run(); });
}

void HttpServer::stop() {
  state_->io.stop();
  if (state_->thread.joinable()) state_->thread.join();
}

int HttpServer::unanswered() const { return state_->unanswered; }

void HttpServer::abandon_all(HttpResponse response) {
  state_->post([this, response = std::move(response)] {
    for (const auto& connection : state_->all()) connection->abandon(response);
  });
}

}  // namespace onebit::server
