#include "server/routing/route_context.h"

#include <future>

namespace onebit::server {
namespace {

// Collects a task's result. The promise is set in the destructor, because the runner releases a
// listener however its task ends, cancellation included.
class Waiter final : public Listener {
 public:
  struct Result {
    std::vector<Choice> choices;
    std::optional<ApiError> error;
  };

  Waiter(const Responder& client, std::function<bool(const Choice&, const Piece&)> on_piece,
         std::promise<Result> done)
      : client_(client), on_piece_(std::move(on_piece)), done_(std::move(done)) {}
  ~Waiter() override { done_.set_value(std::move(result_)); }

  bool gone() const override { return has_enough_ || client_.gone(); }
  void on_piece(int /*index*/, const Choice& so_far, const Piece& piece) override {
    if (on_piece_ && !on_piece_(so_far, piece)) has_enough_ = true;
  }
  void on_choice(int /*index*/, const Choice& /*finished*/) override {}
  void on_done(std::vector<Choice> choices) override { result_.choices = std::move(choices); }
  void on_error(const ApiError& error) override { result_.error = error; }

 private:
  const Responder& client_;
  const std::function<bool(const Choice&, const Piece&)> on_piece_;
  std::promise<Result> done_;
  Result result_;
  bool has_enough_ = false;
};

}  // namespace

std::vector<Choice> run_task(Runner& runner, Task task, const Responder& client,
                             std::function<bool(const Choice&, const Piece&)> on_piece) {
  std::promise<Waiter::Result> done;
  std::future<Waiter::Result> future = done.get_future();
  runner.submit(std::move(task),
                std::make_shared<Waiter>(client, std::move(on_piece), std::move(done)));
  Waiter::Result result = future.get();
  if (result.error) throw ApiError(*result.error);
  if (client.gone()) throw ApiError(499, "the client has gone");
  return std::move(result.choices);
}

// embed() and rerank() bypass the prefix cache, whose timing would tell one API key about another's
// texts.
std::vector<std::vector<float>> embed(HostedModel& model, std::span<const std::string> texts,
                                      const Responder& client, Overflow overflow) {
  Task task{.generation = {.reuse_prefix = false}};
  for (const std::string& text : texts)
    task.add_input(model.service().encoder->embedding(text, overflow));
  std::vector<std::vector<float>> vectors;
  for (Choice& choice : run_task(model.runner, std::move(task), client)) {
    normalise(vectors.emplace_back(std::move(choice.outcome.embedding)));
  }
  return vectors;
}

std::vector<float> rerank(HostedModel& model, const std::string& query,
                          std::span<const std::string> documents, const Responder& client) {
  Task task{.generation = {.reuse_prefix = false}};
  for (const std::string& document : documents)
    task.add_input(model.service().encoder->pair(query, document, Overflow::kCut));
  std::vector<float> scores;
  for (const Choice& choice : run_task(model.runner, std::move(task), client))
    scores.push_back(choice.outcome.embedding[0]);
  return scores;
}

}  // namespace onebit::server
