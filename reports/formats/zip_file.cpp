#include "reports/formats/zip_file.h"

#include <cstdint>

#include "support/error.h"
#include "support/text.h"

namespace overlap::reports {
namespace {

constexpr std::size_t kLargestZipBytes = UINT32_MAX - 1;

std::string little_endian(std::uint64_t number, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(number >> (8 * i));
  return text;
}

}  // namespace

void ZipFile::add(const std::string& name,
                  const std::function<void(const traces::ByteSink&)>& fill) {
  std::string gzip;
  std::size_t size = 0;
  traces::Deflater deflater([&](std::string_view bytes) { gzip += bytes; });
  fill([&](std::string_view bytes) {
    size += bytes.size();
    deflater.write(bytes);
  });
  deflater.finish();
  // gzip has the same stream, between a header of 10 bytes and the CRC and size, of 4 each.
  const std::string_view deflated = std::string_view(gzip).substr(10, gzip.size() - 18);
  const std::string crc = gzip.substr(gzip.size() - 8, 4);

  const std::string version = little_endian(20, 2), flags = little_endian(0, 2);
  const std::string method = little_endian(8, 2);        // deflate
  const std::string time = little_endian(33U << 16, 4);  // the first day that the format has
  const std::string fields = version + flags + method + time + crc +
                             little_endian(deflated.size(), 4) + little_endian(size, 4) +
                             little_endian(name.size(), 2) + little_endian(0, 2);
  const std::string header = "PK\3\4" + fields + name;
  // The zeros are for no comment, the first disk and no attributes.
  directory_ += "PK\1\2" + version + fields + std::string(10, '\0');
  directory_ += little_endian(written_, 4) + name;
  written_ += header.size() + deflated.size();
  if (size > kLargestZipBytes || written_ > kLargestZipBytes || ++members_ >= UINT16_MAX)
    throw bad_input("{} would be too large for its format. Use --csv.", printable(path_.string()));
  file_.write(header);
  file_.write(deflated);
}

void ZipFile::commit() {
  const std::string count = little_endian(members_, 2);
  file_.write(directory_);
  file_.write("PK\5\6" + little_endian(0, 4) + count + count + little_endian(directory_.size(), 4) +
              little_endian(written_, 4) + little_endian(0, 2));
  file_.commit();
}

}  // namespace overlap::reports
