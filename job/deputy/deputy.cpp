#include "job/deputy/deputy.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstring>
#include <filesystem>

namespace overlap {
namespace {

using deputy::Kind;
using deputy::Parts;

Kind kind_of(const Parts& message) { return static_cast<Kind>(message.at(0).at(0)); }

std::string cause_of(int status) {
  return WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                             : fmt::format("exit status {}", WEXITSTATUS(status));
}

Parts reply_to(const Parts& call, Job& job) {
  switch (kind_of(call)) {
    case Kind::barrier:
      job.barrier();
      return {};
    case Kind::broadcast:
      return {job.broadcast(call.at(1), std::stoi(call.at(2)))};
    case Kind::gather:
      return job.gather(call.at(1));
    case Kind::share_on_host:
      return job.share_on_host(call.at(1));
    default:
      std::vector<double> values = deputy::values_in(call.at(1));
      kind_of(call) == Kind::max ? job.max(values) : job.sum(values);
      return {deputy::bytes_of(values)};
  }
}

}  // namespace

Deputy::Deputy(Job& job, std::vector<std::string> arguments) : job_(job) {
  const auto spawn = [&] {
    const auto refusal = [](int cause) {
      return run_failure("cannot start a second process: {}", std::strerror(cause));
    };
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) throw refusal(errno);
    channel_ = deputy::Channel(Descriptor(ends[0]));
    const Descriptor other_end(ends[1]);
    arguments.insert(arguments.begin(), std::filesystem::read_symlink("/proc/self/exe"));
    std::vector<std::string> environment{fmt::format("{}=1", deputy::kVariable)};
    for (char** entry = environ; *entry != nullptr; ++entry) environment.emplace_back(*entry);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, other_end.get(), STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    const int status =
        posix_spawn(&process_, arguments[0].c_str(), &actions, nullptr,
                    exec_arguments(arguments).data(), exec_arguments(environment).data());
    posix_spawn_file_actions_destroy(&actions);
    if (status != 0) throw refusal(status);
  };
  try {
    agree(job, spawn);
  } catch (const AgreedError& error) {
    failure_ = error;
    return;
  }
  channel_.send({std::to_string(job.rank), std::to_string(job.size), std::to_string(job.local_rank),
                 std::to_string(job.local_size), job.host, std::to_string(job.timeout_s),
                 std::to_string(getppid())});
}

std::string Deputy::ask(const std::string& request) {
  if (failure_) throw AgreedError(*failure_);
  if (!std::exchange(asked_, true)) relay_until_answer();  // the calls with which it gets ready
  channel_.send({request});
  std::string answer = relay_until_answer();
  answered_ = true;
  return answer;
}

std::string Deputy::relay_until_answer() {
  while (true) {
    const Parts said = next_in_step();
    if (kind_of(said) == Kind::answer) return said.at(1);
    if (kind_of(said) == Kind::refusal) throw AgreedError(run_failure("{}", said.at(1)));
    channel_.send(reply_to(said, job_));
  }
}

Parts Deputy::next_in_step() {
  int silent_s = 0;  // counted, since the clock runs on while a job is suspended
  std::optional<Parts> said;
  const auto listen = [&] {
    if (said) return;
    if (channel_.ready(1000)) {
      said = channel_.receive();
      if (!said) throw run_failure("the second process that it needs died ({})", cause_of(stop()));
      if (kind_of(*said) == Kind::failure) throw run_failure("{}", said->at(1));
    } else if (++silent_s >= job_.timeout_s) {
      throw run_failure("the second process that it needs timed out (--timeout {})",
                        job_.timeout_s);
    }
  };
  try {
    // The ranks meet each second, since one's deputy may be waiting for another's, which is dead.
    do {
      agree(job_, listen);
    } while (max_over_ranks(job_, said ? 0 : 1) > 0);
  } catch (const AgreedError& error) {
    failure_ = error;
    stop();
    throw;
  }
  return std::move(said).value_or(Parts());
}

int Deputy::stop() {
  if (process_ == 0) return 0;
  kill(process_, SIGKILL);
  int status = 0;
  waitpid(std::exchange(process_, 0), &status, 0);
  return status;
}

}  // namespace overlap
