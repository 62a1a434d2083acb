#include "recording/recording.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <future>

#include "recording/conclusion.h"
#include "recording/rank_log.h"
#include "recording/user_job.h"
#include "recording/watch.h"
#include "results/document.h"
#include "results/warnings.h"
#include "support/error.h"
#include "support/files.h"
#include "support/process.h"
#include "support/text.h"
#include "support/units.h"

namespace overlap::recording {
namespace {

constexpr int kLookEveryMs = 200;

/// What the first process writes into the pipe, as the job ends.
enum class JobEnd : char { succeeded, failed, stopped };

std::optional<JobEnd> wait_for_end(int pipe) {
  pollfd ready{.fd = pipe, .events = POLLIN};
  JobEnd end{};
  if (poll(&ready, 1, kLookEveryMs) > 0 && ::read(pipe, &end, 1) == 1) return end;
  return std::nullopt;
}

/// Concludes the traces once they are written, keeps watch until the job ends, and saves what it
/// learns as it does.
class Diagnostician {
 public:
  Diagnostician(results::RunFolder& folder, const Hooks& hooks, const RecordRequest& request)
      : folder_(folder),
        hooks_(hooks),
        request_(request),
        watch_(folder.path(), request.when_slower, request.notice) {}

  void run(int pipe) {
    ProgressWatch progress(folder_.path());
    std::future<Conclusion> conclusion;
    bool has_begun = false;
    std::optional<JobEnd> end;
    while (!(end = wait_for_end(pipe))) {
      if (!has_begun && !request_.stop && progress.is_done()) {
        has_begun = true;
        conclusion = std::async(std::launch::async, [this, document = folder_.document()] {
          setpriority(PRIO_PROCESS, gettid(), 19);
          return conclude_traces(document);
        });
      }
      if (conclusion.valid() &&
          conclusion.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
        take(conclusion.get());
        save(watch_.so_far());
        if (!error_) {
          request_.notice(fmt::format(
              "tracing is done, and the job is still watched for hangs. The diagnosis is in {}",
              printable((folder_.path() / "report.html").string())));
        }
      }
      if (watch_.look()) save(watch_.so_far());
    }
    if (!has_begun) take(conclude_traces(folder_.document()));
    if (conclusion.valid()) take(conclusion.get());
    save(watch_.conclude(end == JobEnd::succeeded, end == JobEnd::stopped), /*is_last=*/true);
  }

 private:
  using Conclusion = std::pair<Json, std::optional<std::string>>;

  Conclusion conclude_traces(Json document) const {
    try {
      const auto error = conclude(document, folder_.path(), request_.settings, hooks_);
      return {document, error};
    } catch (const std::exception& exception) {
      return {document, as_error(exception).what()};
    }
  }

  void take(const Conclusion& conclusion) {
    folder_.update(conclusion.first);
    error_ = conclusion.second;
  }

  void save(const WatchFindings& found, bool is_last = false) {
    Json document = folder_.document();
    results::put<hangs::HangAnalysis>(document, found);
    results::put(document, found.history);
    if (is_last) {
      for (const std::string& text : found.warnings) results::add_warning(document, text);
    }
    folder_.update(document);
    folder_.finish(error_);
  }

  results::RunFolder& folder_;
  const Hooks& hooks_;
  const RecordRequest& request_;
  Watch watch_;
  std::optional<std::string> error_ = "the job is running, and has not been traced yet.";
};

/// It has a process of its own. If it crashes or runs out of memory, the job and its exit status
/// are unharmed. It keeps the signals blocked that are meant for the job.
pid_t start_diagnosis(results::RunFolder& folder, const Hooks& hooks, const RecordRequest& request,
                      int pipe) {
  const pid_t child = fork();
  if (child != 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    Diagnostician(folder, hooks, request).run(pipe);
  } catch (const std::exception& exception) {
    folder.abandon(as_error(exception).what());
  }
  _exit(0);
}

Json saved_document(results::RunFolder& folder, pid_t diagnosis) {
  int status = -1;
  while (diagnosis > 0 && waitpid(diagnosis, &status, 0) < 0 && errno == EINTR) continue;
  try {
    if (status != 0) {
      throw run_failure("the diagnosis did not finish. `overlap analyze {}` tries it again.",
                        printable(shell_word(folder.path().string())));
    }
    const std::filesystem::path file = folder.path() / "results.json";
    return parse_json(read_file(file, 16 * kGiB), file.string());
  } catch (const Error& error) {
    folder.abandon(error.what());
    return folder.document();
  }
}

}  // namespace

FinishedRecording record(const RecordRequest& request) {
  std::array<int, 2> pipe{};
  if (pipe2(pipe.data(), O_CLOEXEC) != 0)
    throw run_failure("cannot make a pipe: {}", std::strerror(errno));
  const Descriptor ends_in(pipe[0]), ends_out(pipe[1]);
  results::RunFolder folder(request.base_dir, results::new_document("record"), request.write_pages);
  std::optional<Hooks> hooks;
  std::optional<UserJob> job;
  try {
    hooks.emplace(folder.path(), request.settings);
    job.emplace(Hooks::with_forwarding(request.command), hooks->environment());
  } catch (const std::exception&) {
    std::error_code ignored;
    std::filesystem::remove_all(folder.path(), ignored);
    throw;
  }

  const pid_t diagnosis = start_diagnosis(folder, *hooks, request, ends_in.get());
  ProgressWatch progress(folder.path());
  std::optional<int> status;
  while (!(status = job->wait())) {
    if (!request.stop || !progress.is_done()) continue;
    request.notice("recording is over, so --stop ends the job with SIGTERM.");
    hooks->announce_stop();
    job->stop(diagnosis);
    break;
  }
  job.reset();
  const JobEnd end = !status ? JobEnd::stopped : *status == 0 ? JobEnd::succeeded : JobEnd::failed;
  write_all(ends_out.get(), std::string(1, static_cast<char>(end)));
  Json document = saved_document(folder, diagnosis);
  hooks->remove();
  return {std::move(document), status.value_or(0)};
}

}  // namespace overlap::recording
