#include "launch/console.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "job/launcher.h"
#include "reports/files.h"
#include "reports/launches.h"
#include "results/prediction.h"
#include "support/error.h"

namespace overlap::launch {

void Console::answer(const Json& document) {
  if (muted) return;
  if (json) return write_pretty_json(document, [this](std::string_view piece) { print(piece); });
  const std::string text = reports::summary(document, options);
  write(stdout, std::string_view(text).substr(std::min(answered_.load(), text.size())));
}

void Console::begin_answer(std::string_view text) {
  if (json) return;
  answered_ += text.size();
  write(stdout, text);
}

void Console::print(std::string_view text) { write(stdout, text); }

void Console::notice(std::string_view text) { write(stderr, fmt::format("overlap: {}\n", text)); }

void Console::progress(std::string_view text) {
  static const bool shown = on_terminal();
  if (muted || !shown) return;
  const std::scoped_lock lock(mutex_);
  std::fputs(fmt::format("\r\x1b[K{}", text.substr(0, 78)).c_str(), stderr);
  progress_shown_ = !text.empty();
}

profiler::Audience Console::audience() {
  return {[this](std::string_view text) { notice(text); },
          [this](std::string_view text) { progress(text); },
          [this](const Json& document) {
            // Of a launch that failed before its first case, the error says all.
            const results::Launch launch(document);
            if (json || !launch.cases->empty() || results::found_no_layout(launch))
              answer(document);
          },
          reports::write_launch_pages};
}

void Console::write(std::FILE* stream, std::string_view text) {
  if (muted) return;
  const std::scoped_lock lock(mutex_);
  if (std::exchange(progress_shown_, false)) {
    std::fputs("\r\x1b[K", stderr);
    // A launcher forwards the two streams separately. Let the erasure get there first.
    if (stream == stdout) usleep(20'000);
  }
  const bool written =
      std::fwrite(text.data(), 1, text.size(), stream) == text.size() && std::fflush(stream) == 0;
  if (!written && stream == stdout) {
    throw run_failure("cannot write to standard output: {}", std::strerror(errno));
  }
}

}  // namespace overlap::launch
