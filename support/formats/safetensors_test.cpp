#include "support/formats/safetensors.h"

#include "support/formats/input_error.h"
#include "support/testing.h"

namespace shardsim::formats {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Safetensors : public testing::Test {
 protected:
  std::vector<StoredTensor> list(const std::string& header, const std::string& data) {
    const uint64_t length = header.size();
    return list_safetensors(
        folder.write("t", std::string(reinterpret_cast<const char*>(&length), 8) + header + data));
  }

  std::string error_of(const std::string& header, size_t data_bytes) {
    return message_of<InputError>([&] { list(header, std::string(data_bytes, '\0')); });
  }

  std::filesystem::path write_sample() {
    SafetensorsWriter writer(folder.path() / "sample", {{"s", {}}, {"e", {0, 8}}, {"m", {1, 2}}});
    writer.append(std::vector{1.5F});
    writer.append({});
    writer.append(std::vector{2.0F, -3.0F});
    writer.commit();
    return folder.path() / "sample";
  }

  TemporaryFolder folder;
};

TEST_F(Safetensors, RoundTripsScalarsAndEmptyTensors) {
  const auto tensors = list_safetensors(write_sample());
  ASSERT_EQ(tensors.size(), 3);
  EXPECT_EQ(tensors[0].shape, Shape{});
  EXPECT_EQ(tensors[1].shape, (Shape{0, 8}));
  EXPECT_THAT(read_floats(tensors[0]), ElementsAre(1.5F));
  EXPECT_THAT(read_floats(tensors[1]), ElementsAre());
  EXPECT_THAT(read_floats(tensors[2]), ElementsAre(2.0F, -3.0F));
}

TEST_F(Safetensors, WidensSixteenBitFloats) {
  const auto tensors = list(R"({"h": {"dtype": "F16", "shape": [3], "data_offsets": [0, 6]},
                                "b": {"dtype": "BF16", "shape": [], "data_offsets": [6, 8]}})",
                            {0, '\xc1', 1, 0, '\xff', '\x7b', '\xc0', '\x3f'});
  EXPECT_THAT(read_floats(tensors[0]), ElementsAre(-2.5F, 0x1p-24F, 65504.0F));
  EXPECT_THAT(read_floats(tensors[1]), ElementsAre(1.5F));
}

TEST_F(Safetensors, RefusesEveryTruncation) {
  std::ifstream sample = open_for_reading(write_sample());
  const std::string whole(std::istreambuf_iterator<char>(sample), {});
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THROW(list_safetensors(folder.write("cut", whole.substr(0, size))), InputError) << size;
  }
}

TEST_F(Safetensors, RefusesAHeaderThatDisagreesWithTheData) {
  EXPECT_THAT(error_of(R"({"a": {"dtype": "F32", "shape": [2], "data_offsets": [0, 4]}})", 4),
              HasSubstr("takes 8 bytes"));
  EXPECT_THAT(error_of(R"({"a": {"dtype": "F32", "shape": [1], "data_offsets": [4, 8]}})", 8),
              HasSubstr("gap or an overlap"));
  EXPECT_THAT(error_of(R"({"a": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}})", 5),
              HasSubstr("1 byte after"));
  EXPECT_THAT(error_of(R"({"a": {"dtype": "U8", "shape": [4294967296, 4294967296],
                                 "data_offsets": [0, 0]}})",
                       0),
              HasSubstr("too large"));
}

}  // namespace
}  // namespace shardsim::formats
