#include "job/deputy/deputy_job.h"

#include <sys/prctl.h>

#include <algorithm>
#include <csignal>

#include "support/environment.h"

namespace overlap {

bool DeputyJob::is_wanted() { return is_set(deputy::kVariable); }

DeputyJob::DeputyJob() {
  // A launcher's signals reach this process too, but they are for the rank to answer.
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGUSR1}) std::signal(signal, SIG_IGN);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const deputy::Parts place = hear();
  rank = std::stoi(place.at(0));
  size = std::stoi(place.at(1));
  local_rank = std::stoi(place.at(2));
  local_size = std::stoi(place.at(3));
  host = place.at(4);
  timeout_s = std::stod(place.at(5));
  launcher_process = std::stoi(place.at(6));
}

void DeputyJob::serve(const std::function<std::string(const std::string&)>& answer) {
  say(deputy::Kind::answer, {"ready"});
  while (true) {
    try {
      say(deputy::Kind::answer, {answer(hear().at(0))});
    } catch (const AgreedError& error) {
      say(deputy::Kind::refusal, {error.what()});
    } catch (const std::exception& exception) {
      fail(as_error(exception));
    }
  }
}

std::string DeputyJob::broadcast(std::string bytes, int root) {
  return call(deputy::Kind::broadcast, {std::move(bytes), std::to_string(root)}).at(0);
}

std::vector<std::string> DeputyJob::gather(std::string_view bytes) {
  return call(deputy::Kind::gather, {std::string(bytes)});
}

std::vector<std::string> DeputyJob::share_on_host(std::string_view bytes) {
  return call(deputy::Kind::share_on_host, {std::string(bytes)});
}

void DeputyJob::send(int /*to*/, std::string_view /*bytes*/) {
  throw std::logic_error("deputies only make calls that all of them make");
}

std::string DeputyJob::receive(int /*from*/) {
  throw std::logic_error("deputies only make calls that all of them make");
}

void DeputyJob::say(deputy::Kind kind, deputy::Parts parts) {
  parts.insert(parts.begin(), std::string(1, static_cast<char>(kind)));
  const std::lock_guard lock(saying_);
  channel_.send(parts);
}

deputy::Parts DeputyJob::hear() {
  std::optional<deputy::Parts> parts = channel_.receive();
  if (!parts) _exit(static_cast<int>(Exit::run_failed));  // the rank has gone
  return *std::move(parts);
}

deputy::Parts DeputyJob::call(deputy::Kind kind, deputy::Parts parts) {
  say(kind, std::move(parts));
  return hear();
}

void DeputyJob::reduce(deputy::Kind kind, std::span<double> values) {
  std::ranges::copy(deputy::values_in(call(kind, {deputy::bytes_of(values)}).at(0)),
                    values.begin());
}

}  // namespace overlap
