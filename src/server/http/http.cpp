// The only file that includes Boost. Beast parses requests and Asio moves bytes, all on one thread.

#include "server/http/http.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <functional>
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
using Fault = boost::system::error_code;
using Tcp = asio::ip::tcp;

constexpr auto kTick = std::chrono::milliseconds(100);
// Closing a socket that holds unread bytes resets it, and the client may lose the response. So they
// are read first.
constexpr double kLingerSeconds = 5;
constexpr size_t kReadBytes = 16 << 10;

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

class Connection;

// What all connections share. Only `io`, `unanswered` and post() may be used from other threads.
struct Site {
  HttpOptions options;
  HttpHandler* handler = nullptr;
  std::atomic<int> unanswered = 0;
  asio::io_context io{1};
  std::mutex mail_mutex;
  std::vector<std::function<void()>> mail;
  std::set<std::shared_ptr<Connection>> connections;

  // Work that arrives together, such as a step's tokens, wakes the network thread once: each waking
  // is a system call.
  void post(std::function<void()> work) {
    const std::lock_guard lock(mail_mutex);
    if (mail.empty()) asio::post(io, [this] { open_mail(); });
    mail.push_back(std::move(work));
  }

  void open_mail() {
    std::unique_lock lock(mail_mutex);
    const std::vector<std::function<void()>> taken = std::exchange(mail, {});
    lock.unlock();
    for (const auto& work : taken) log_failure(work);
  }
};

class Exchange final : public Responder, public std::enable_shared_from_this<Exchange> {
 public:
  Exchange(Site& site, Connection& connection) : site_(site), connection_(&connection) {}

  void add_header(std::string name, std::string value) override;
  void send(HttpResponse response) override;
  void begin_stream(StreamFillers fillers) override;
  void write(std::string text) override;
  void end(std::string text) override;
  bool gone() const override { return connection_ == nullptr; }

  void detach() { connection_ = nullptr; }

 private:
  template <class Work>
  void post(Work work) {
    site_.post([self = shared_from_this(), work = std::move(work)] {
      if (Connection* connection = self->connection_) work(*connection);
    });
  }

  Site& site_;
  std::atomic<Connection*> connection_;  // followed on the network thread only
};

// A read is always pending, which is how a client that leaves is noticed while its request is being
// worked on.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Site& site, Tcp::socket socket) : site_(site), socket_(std::move(socket)) {}

  void start() {
    await_request();
    read();
  }

  bool idle() const { return phase_ == Phase::kIdle || phase_ == Phase::kLingering; }
  Clock::time_point since() const { return since_; }

  void close() {
    if (phase_ == Phase::kClosed) return;
    enter(Phase::kClosed);
    Fault ignored;
    std::ignore = socket_.close(ignored);
    site_.connections.erase(shared_from_this());
  }

  // Answers without having read the whole request, after which the connection cannot be used.
  void refuse(int status, const std::string& message) {
    keep_alive_ = false;
    send(site_.handler->refusal(status, message));
  }

  void add_header(const std::string& name, const std::string& value) {
    response_headers_.emplace_back(name, value);
  }

  void send(const HttpResponse& response) {
    if (farewell_) return end({});
    write_head(response, response.status == 204
                             ? ""
                             : fmt::format("Content-Length: {}\r\n", response.body.size()));
    if (!head_only_) queued_ += response.body;
    enter(Phase::kFlushing);
    flush();
  }

  void begin_stream(const StreamFillers& fillers) {
    heartbeat_ = fillers.heartbeat;
    farewell_ = fillers.farewell;
    next_number_ = fillers.numbered ? std::optional<int64_t>(0) : std::nullopt;
    keep_alive_ = keep_alive_ && chunked_;
    write_head({.type = "text/event-stream; charset=utf-8",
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
    if (farewell_) return end(*farewell_);
    send(response);
  }

  void check_clock() {
    const HttpOptions& options = site_.options;
    const double waited = seconds_since(since_);
    const bool unread = !sending_.empty() && seconds_since(last_write_) > options.timeout;
    if (unread ||
        (idle() && waited > (phase_ == Phase::kIdle ? options.timeout : kLingerSeconds))) {
      close();
    } else if (phase_ == Phase::kReading && waited > options.timeout) {
      refuse(408, fmt::format("the request did not arrive whole within {} s", options.timeout));
    } else if (phase_ == Phase::kAnswering && farewell_ && sending_.empty() &&
               options.heartbeat > 0 && seconds_since(last_write_) >= options.heartbeat) {
      write(heartbeat_);
    }
  }

 private:
  enum class Phase { kIdle, kReading, kAnswering, kFlushing, kLingering, kClosed };

  void enter(Phase phase) {
    const auto owes = [](Phase which) {
      return which == Phase::kAnswering || which == Phase::kFlushing ? 1 : 0;
    };
    site_.unanswered += owes(phase) - owes(phase_);
    if (exchange_) std::exchange(exchange_, nullptr)->detach();
    phase_ = phase;
    since_ = Clock::now();
  }

  void await_request() {
    enter(Phase::kIdle);
    parser_.emplace();
    parser_->header_limit(site_.options.header_bytes);
    parser_->body_limit(site_.options.body_bytes);
    request_.reset();
    response_headers_.clear();
    farewell_.reset();
    head_only_ = false;
  }

  void read() {
    socket_.async_read_some(asio::buffer(block_),
                            [self = shared_from_this()](const Fault& fault, size_t size) {
                              if (fault || self->phase_ == Phase::kClosed) return self->close();
                              self->take({self->block_.data(), size});
                              if (self->phase_ != Phase::kClosed) self->read();
                            });
  }

  void take(std::string_view bytes) {
    const bool expected = phase_ == Phase::kIdle || phase_ == Phase::kReading;
    if (!expected && !keep_alive_) return;
    received_ += bytes;
    parse();
    if (received_.size() <= site_.options.header_bytes + kReadBytes) return;
    if (phase_ == Phase::kReading) return refuse(400, "a chunk's header is too long");
    keep_alive_ =
        false;  // too much was sent ahead: it is dropped, and the client sees the connection close
    received_.clear();
  }

  void parse() {
    if (phase_ == Phase::kIdle && !received_.empty()) enter(Phase::kReading);
    while (phase_ == Phase::kReading && !received_.empty()) {
      Fault fault;
      received_.erase(0,
                      parser_->put(asio::const_buffer(received_.data(), received_.size()), fault));
      if (fault == http::error::need_more) return;
      if (fault) return refuse_for(fault);
      if (!request_ && parser_->is_header_done()) screen();
      if (phase_ == Phase::kReading && parser_->is_done()) dispatch();
    }
  }

  void refuse_for(const Fault& fault) {
    if (fault == http::error::body_limit) {
      refuse(413, fmt::format("the body is larger than the limit of {}",
                              format_bytes(site_.options.body_bytes)));
    } else if (fault == http::error::header_limit) {
      refuse(431, fmt::format("the headers are larger than the limit of {}",
                              format_bytes(site_.options.header_bytes)));
    } else {
      refuse(400, fmt::format("this is not valid HTTP: {}", fault.message()));
    }
  }

  void screen() {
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
    head_only_ = request_->method == "HEAD";
    if (head_only_) request_->method = "GET";
    chunked_ = head.version() >= 11;
    keep_alive_ = head.keep_alive();
    if (const std::optional<HttpResponse> answer =
            site_.handler->screen(*request_, response_headers_)) {
      keep_alive_ = keep_alive_ && parser_->is_done();
      send(*answer);
    } else if (chunked_ && boost::beast::iequals(head[http::field::expect], "100-continue")) {
      queued_ += "HTTP/1.1 100 Continue\r\n\r\n";
      flush();
    }
  }

  void dispatch() {
    request_->body = std::move(parser_->get().body());
    enter(Phase::kAnswering);
    exchange_ = std::make_shared<Exchange>(site_, *this);
    site_.handler->handle(std::move(*request_), exchange_);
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

  // What is queued while a write is pending goes out together in the next.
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
                             [self = shared_from_this()](const Fault& fault, size_t size) {
                               if (fault || self->phase_ == Phase::kClosed) return self->close();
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
    Fault ignored;
    std::ignore = socket_.shutdown(Tcp::socket::shutdown_send, ignored);
  }

  Site& site_;
  Tcp::socket socket_;
  Phase phase_ = Phase::kIdle;
  Clock::time_point since_;  // when the phase began
  Clock::time_point last_write_;

  std::array<char, kReadBytes> block_{};
  std::string received_;  // and not yet parsed
  std::optional<http::request_parser<http::string_body>> parser_;
  std::optional<HttpRequest> request_;  // once its headers are read
  bool keep_alive_ = false;
  bool chunked_ = true;
  bool head_only_ = false;

  std::shared_ptr<Exchange> exchange_;  // while answering
  Headers response_headers_;
  std::string heartbeat_;
  std::optional<std::string> farewell_;  // once a stream has begun
  std::optional<int64_t> next_number_;
  std::string queued_;
  std::string sending_;
  size_t sent_ = 0;
};

void Exchange::add_header(std::string name, std::string value) {
  post([name = std::move(name), value = std::move(value)](Connection& connection) {
    connection.add_header(name, value);
  });
}

void Exchange::send(HttpResponse response) {
  post([response = std::move(response)](Connection& connection) { connection.send(response); });
}

void Exchange::begin_stream(StreamFillers fillers) {
  post(
      [fillers = std::move(fillers)](Connection& connection) { connection.begin_stream(fillers); });
}

void Exchange::write(std::string text) {
  post([text = std::move(text)](Connection& connection) { connection.write(text); });
}

void Exchange::end(std::string text) {
  post([text = std::move(text)](Connection& connection) { connection.end(text); });
}

// Of a name's addresses, an IPv4 one comes first: that is the one that clients of "localhost" can
// all reach.
Tcp::endpoint resolve(Site& site) {
  const auto found =
      Tcp::resolver(site.io).resolve(site.options.host, std::to_string(site.options.port),
                                     Tcp::resolver::passive | Tcp::resolver::numeric_service);
  for (const auto& entry : found) {
    if (entry.endpoint().address().is_v4()) return entry.endpoint();
  }
  return found.begin()->endpoint();
}

}  // namespace

struct HttpServer::State : Site {
  Tcp::acceptor acceptor{io};
  Tcp::endpoint endpoint;
  asio::steady_timer timer{io};
  bool ticking = false;
  bool accepting = false;
  std::thread thread;

  void accept() {
    accepting = true;
    acceptor.async_accept([this](const Fault& fault, Tcp::socket socket) {
      accepting = false;
      if (!ticking) tick();
      if (fault) return;  // out of descriptors, perhaps: the next tick tries again
      accept();
      welcome(std::move(socket));
    });
  }

  void welcome(Tcp::socket socket) {
    Fault ignored;
    std::ignore = socket.set_option(Tcp::no_delay(true), ignored);
    const bool has_room = std::ssize(connections) < options.connections || close_longest_idle();
    const auto connection = std::make_shared<Connection>(*this, std::move(socket));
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

  // A copy, because a connection that closes leaves the set.
  std::vector<std::shared_ptr<Connection>> all() const {
    return {connections.begin(), connections.end()};
  }

  void tick() {
    ticking = true;
    timer.expires_after(kTick);
    timer.async_wait([this](const Fault&) {
      ticking = false;
      if (!accepting) accept();
      if (!connections.empty()) tick();
      for (const auto& connection : all()) connection->check_clock();
    });
  }

  void run() {
    while (!io.stopped()) log_failure([this] { io.run(); });
    for (const auto& connection : all()) connection->close();
    Fault ignored;
    std::ignore = acceptor.close(ignored);
  }
};

HttpServer::HttpServer(const HttpOptions& options) : state_(std::make_unique<State>()) {
  state_->options = options;
  os::allow_many_connections();
  try {
    const Tcp::endpoint wanted = resolve(*state_);
    state_->acceptor.open(wanted.protocol());
    os::prepare_listener(static_cast<intptr_t>(state_->acceptor.native_handle()));
    state_->acceptor.bind(wanted);
    state_->acceptor.listen();
    state_->endpoint = state_->acceptor.local_endpoint();
  } catch (const boost::system::system_error& error) {
    fail(ErrorCode::kIo, "cannot listen on {} port {}: {}", printable(options.host), options.port,
         error.code().message());
  }
}

HttpServer::~HttpServer() { stop(); }

std::string HttpServer::url() const {
  const asio::ip::address address = state_->endpoint.address();
  return fmt::format("http://{}:{}",
                     address.is_v6() ? "[" + address.to_string() + "]" : address.to_string(),
                     port());
}

int HttpServer::port() const { return state_->endpoint.port(); }

bool HttpServer::on_loopback() const { return state_->endpoint.address().is_loopback(); }

void HttpServer::start(HttpHandler& handler) {
  state_->handler = &handler;
  state_->accept();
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
