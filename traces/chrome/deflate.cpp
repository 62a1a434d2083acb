#include "traces/chrome/deflate.h"

#include <isa-l/igzip_lib.h>

#include <string>
#include <vector>

#include "support/error.h"

namespace overlap::traces {

struct Deflater::State {
  static constexpr std::size_t kBlockBytes = 1 << 18;

  ByteSink sink;
  isal_zstream stream{};
  std::vector<std::uint8_t> tables = std::vector<std::uint8_t>(ISAL_DEF_LVL2_DEFAULT);
  std::string input;
  std::string output = std::string(kBlockBytes, '\0');

  void compress(bool last) {
    stream.next_in = reinterpret_cast<std::uint8_t*>(input.data());
    stream.avail_in = input.size();
    stream.end_of_stream = last ? 1 : 0;
    do {
      stream.next_out = reinterpret_cast<std::uint8_t*>(output.data());
      stream.avail_out = output.size();
      if (isal_deflate(&stream) != COMP_OK) throw run_failure("cannot compress a trace");
      sink(std::string_view(output).substr(0, output.size() - stream.avail_out));
    } while (last ? stream.internal_state.state != ZSTATE_END : stream.avail_in > 0);
    input.clear();
  }
};

Deflater::Deflater(ByteSink sink) : state_(std::make_unique<State>()) {
  state_->sink = std::move(sink);
  isal_deflate_init(&state_->stream);
  state_->stream.gzip_flag = IGZIP_GZIP;
  state_->stream.level = 2;
  state_->stream.level_buf = state_->tables.data();
  state_->stream.level_buf_size = state_->tables.size();
}

Deflater::~Deflater() = default;

void Deflater::write(std::string_view bytes) {
  state_->input += bytes;
  if (state_->input.size() >= State::kBlockBytes) state_->compress(false);
}

void Deflater::finish() { state_->compress(true); }

}  // namespace overlap::traces
