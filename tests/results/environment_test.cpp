#include "results/environment.h"

#include <catch2/catch.hpp>
#include <random>

using namespace overlap;
using namespace overlap::results;

namespace {

Json recorded(const std::string& name, const std::string& value) {
  Json settings = Json::object();
  record_setting(settings, name, value);
  return field(settings, name);
}

}  // namespace

TEST_CASE("settings that bear on speed keep their values") {
  const std::map<std::string, std::string> settings{
      {"NCCL_IB_HCA", "^=mlx5_0:1,mlx5_3"},
      {"NCCL_ALGO", "allreduce:tree;broadcast:ring"},
      {"NCCL_TOPO_FILE", "/opt/topology/ndv4.xml"},
      {"NCCL_NET", "AWS Libfabric"},
      {"NCCL_THREAD_THRESHOLDS", "-2 -2 8"},
      {"NCCL_BUFFSIZE", "8388608"},
      {"NCCL_IB_PKEY", "0x8001"},
      {"NCCL_TESTS_SPLIT", "MOD 8"},
      {"NCCL_NOT_YET_INVENTED", "True"},
      {"CUDA_VISIBLE_DEVICES", "GPU-8932f937,1"},
      {"OMPI_MCA_btl", "^openib"},
      {"MPICH_OFI_NIC_POLICY", "GPU"},
      {"MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM", "recursive_doubling"},
      {"I_MPI_FABRICS", "shm:ofi"},
      {"UCX_TLS", "rc,cuda_copy"},
      {"UCX_MAX_RNDV_RAILS", "2"},
      {"FI_PROVIDER", "efa"}};
  for (const auto& [name, value] : settings) CHECK(recorded(name, value) == value);
}

TEST_CASE("others are only named, or not at all") {
  CHECK(recorded("OMPI_MCA_mca_base_env_list", "HF_TOKEN=hf_abc") == kNotRecorded);
  CHECK(recorded("NCCL_PWD", "123456") == kNotRecorded);
  CHECK(recorded("NCCL_ACCOUNT", "4111111111111111") == kNotRecorded);
  CHECK(recorded("NCCL_TOPO_FILE", "https://me:hunter2@example.org/t.xml") == kNotRecorded);
  CHECK(recorded("NCCL_ALGO", "Ring HF_TOKEN=hf_abc") == kNotRecorded);
  CHECK(recorded("NCCL_API_TOKEN", "1").is_null());
  CHECK(recorded("HOME", "1").is_null());
}

TEST_CASE("a random secret survives neither under a random name nor run into a known setting") {
  std::mt19937_64 random(7);
  const auto text = [&](std::string_view letters, std::size_t size) {
    std::string made;
    while (made.size() < size) made += letters[random() % letters.size()];
    return made;
  };
  const std::vector<std::string> prefixes{"NCCL_", "CUDA_", "OMPI_MCA_", "UCX_", "FI_", "I_MPI_"};
  for (int trial = 0; trial < 300; ++trial) {
    const std::string name = prefixes[random() % prefixes.size()] + text("ABCDEXYZ_", 9);
    const std::string secret = text("abcdefXYZ0123456789_-", 14 + random() % 30);
    CHECK(recorded(name, secret) == kNotRecorded);
    for (const char* between : {" ", " --token ", "\t", "?key=", ";TOKEN=", "@", "\""})
      CHECK(recorded("NCCL_ALGO", std::string("Ring") + between + secret) == kNotRecorded);
  }
}
