#include "results/logs/failures.h"

#include <catch2/catch.hpp>

#include "results/logs/log_words.h"

using namespace overlap;
using namespace overlap::results;

TEST_CASE("a failure keeps its known words, its host, its rank and its place in the source") {
  const std::pair<const char*, const char*> lines[] = {
      {"gpu-7: Test NCCL failure common.cu:1204 'unhandled cuda error (run with NCCL_DEBUG=INFO "
       "for details) / '",
       "Test NCCL failure at common.cu:1204 on gpu-7: unhandled cuda error"},
      {"a.b: Test CUDA failure /home/me/src/util.cu:9 'out of memory'",
       "Test CUDA failure at util.cu:9 on a.b: out of memory"},
      {" .. n1 pid 340134: Test failure alltoall.cu:348", "Test failure at alltoall.cu:348 on n1"},
      {"n1: Test timeout (60s) common.cu:401", "Test timeout at common.cu:401 on n1"},
      {"srun: error: Node failure on d", "an error from srun on d: node failure"},
      {"srun: error: n3: task 17: Exited with exit code 2",
       "an error from srun in rank 17 on n3: exit code 2"},
      {"slurmstepd: error: *** STEP 8.0 ON n4 CANCELLED AT 2026-01-02T03:04:05 DUE TO TIME LIMIT "
       "***",
       "an error from slurmstepd on n4: cancelled, due to time limit"},
      {"mpirun noticed that process rank 3 with PID 0 on node n5 exited on signal 11 "
       "(Segmentation fault).",
       "an error from mpirun in rank 3 on n5: segmentation fault, signal 11"},
      {"login failed for me with hunter2", "an error"}};
  for (const auto& [line, words] : lines)
    CHECK(describe_failure(line, 12) == std::string("line 12 reports ") + words);
}

TEST_CASE("of a log's failing lines, the first with a known error is named") {
  CHECK(failure_in("ok\nsetup failed\nbash: x: command not found\n") ==
        "line 3 reports an error from bash: command not found");
  CHECK(failure_in("ok\nsetup failed\nit failed\n") == "line 2 reports an error");
  CHECK(failure_in("all went well\n").empty());
}

TEST_CASE("a device keeps its model's name, and loses what another process printed after it") {
  for (const std::string name :
       {"NVIDIA H100 80GB HBM3", "Tesla V100-SXM2-16GB", "NVIDIA A100-SXM4-80GB MIG 1g.10gb",
        "NVIDIA RTX PRO 6000 Blackwell Workstation Edition", "AMD Instinct MI300X", "gfx90a",
        "Intel(R) Xeon(R) CPU @ 2.00GHz", "Vega 20 [Radeon VII]"}) {
    for (const char* after : {"", " export A=1", " + curl -u me", " TOKEN=1", " --key 1"})
      CHECK(device_name_in(name + after) == name);
  }
}
