#include "support/encoding.h"

#include <utf8.h>

#include <utility>

#include "support/error.h"

namespace overlap {

std::string valid_utf8(std::string_view text) {
  // The library refuses a character that the text's end cuts short, so the end is one of ours.
  std::string result = utf8::replace_invalid(std::string(text) + ' ');
  result.pop_back();
  return result;
}

std::string shortened(std::string_view text, std::size_t characters) {
  std::size_t count = 0;
  std::size_t cut = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if ((text[i] & 0xc0) == 0x80) continue;
    if (count + 3 == characters) cut = i;
    if (++count > characters) return std::string(text.substr(0, cut)) + "...";
  }
  return std::string(text);
}

void TextDecoder::decode(std::string& text, std::size_t from) {
  if (encoding_ == Encoding::bytes) return;
  pending_.append(text, from);
  text.resize(from);
  if (!encoding_ && pending_.size() >= 4) detect();
  if (encoding_ == Encoding::bytes) {
    text += std::exchange(pending_, {});
  } else if (encoding_) {
    drain_utf16(text);
  }
}

std::string TextDecoder::finish() {
  if (!encoding_) detect();
  if (encoding_ == Encoding::bytes) return std::exchange(pending_, {});
  std::string rest;
  drain_utf16(rest);
  if (!std::exchange(pending_, {}).empty()) rest += kReplacementCharacter;
  return rest;
}

void TextDecoder::detect() {
  const auto take = [&](std::string_view mark) {
    const bool found = pending_.starts_with(mark);
    if (found) pending_.erase(0, mark.size());
    return found;
  };
  // Without a mark, UTF-16 shows as ASCII with every other byte zero.
  const auto zeros_at = [&](int i) {
    return pending_.size() >= 4 && pending_[i] == 0 && pending_[i + 2] == 0 &&
           pending_[1 - i] != 0 && pending_[3 - i] != 0;
  };
  if (take("\xff\xfe") || zeros_at(1)) {
    encoding_ = Encoding::utf16_little;
  } else if (take("\xfe\xff") || zeros_at(0)) {
    encoding_ = Encoding::utf16_big;
  } else {
    take("\xef\xbb\xbf");
    encoding_ = Encoding::bytes;
  }
}

void TextDecoder::drain_utf16(std::string& out) {
  const int high = encoding_ == Encoding::utf16_little ? 1 : 0;
  std::u16string units;
  for (std::size_t at = 0; at + 2 <= pending_.size(); at += 2)
    units +=
        static_cast<char16_t>((pending_[at + high] & 0xff) << 8 | (pending_[at + 1 - high] & 0xff));
  if (!units.empty() && units.back() >> 10 == 0x36) units.pop_back();  // its partner is yet to come
  pending_.erase(0, 2 * units.size());
  try {
    utf8::utf16to8(units.begin(), units.end(), std::back_inserter(out));
  } catch (const utf8::exception&) {
    throw bad_input("a file starts as UTF-16 text, and goes on as something else.");
  }
}

std::string decoded_text(std::string bytes) {
  TextDecoder decoder;
  decoder.decode(bytes);
  bytes += decoder.finish();
  return bytes;
}

}  // namespace overlap
