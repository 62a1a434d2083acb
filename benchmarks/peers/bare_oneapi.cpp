// Prints seconds, straight through oneMKL and oneCCL.
// usage: bare_oneapi gemm                        the median of three fp32 layers of 256x1024x1024
//        bare_oneapi BYTES ITERATIONS WARMUP     an all-reduce of floats, timed as nccl-tests does

#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <oneapi/ccl.hpp>
#include <oneapi/mkl/blas.hpp>
#include <random>
#include <sycl/sycl.hpp>

namespace {

float* random_floats(sycl::queue& queue, std::size_t count, float most) {
  std::vector<float> values(count);
  std::minstd_rand random;
  for (float& value : values) value = std::uniform_real_distribution(-most, most)(random);
  auto* data = sycl::aligned_alloc_device<float>(256, count, queue);
  queue.memcpy(data, values.data(), count * sizeof(float)).wait();
  return data;
}

double gemm_seconds(sycl::queue& queue) {
  constexpr std::size_t rows = 256, width = 1024, layers = 3;
  const float* weights = random_floats(queue, layers * width * width, 0.054F);
  float* activations = random_floats(queue, (layers + 1) * rows * width, 1.7F);
  std::vector<double> times(21);
  for (double& time : times) {
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    for (std::size_t layer = 0; layer < layers; ++layer) {
      using oneapi::mkl::transpose;
      float* x = activations + layer * rows * width;
      oneapi::mkl::blas::row_major::gemm(queue, transpose::N, transpose::T, rows, width, width, 1.F,
                                         x, width, weights + layer * width * width, width, 0.F,
                                         x + rows * width, width);
    }
    queue.wait();
    time = MPI_Wtime() - start;
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

double all_reduce_seconds(sycl::queue& queue, int rank, int ranks, char** arguments) {
  const auto number = [&](int i) { return std::strtol(arguments[i], nullptr, 10); };
  setenv("CCL_LOCAL_RANK", std::to_string(rank).c_str(), 1);
  setenv("CCL_LOCAL_SIZE", std::to_string(ranks).c_str(), 1);
  ccl::init();
  auto store = rank == 0 ? ccl::create_main_kvs() : nullptr;
  auto address = rank == 0 ? store->get_address() : ccl::kvs::address_type{};
  MPI_Bcast(address.data(), address.size(), MPI_BYTE, 0, MPI_COMM_WORLD);
  if (rank != 0) store = ccl::create_kvs(address);
  ccl::device device = ccl::create_device(queue.get_device());
  ccl::context context = ccl::create_context(queue.get_context());
  const ccl::communicator comm = ccl::create_communicator(ranks, rank, device, context, store);
  const ccl::stream stream = ccl::create_stream(queue);

  const std::size_t count = number(1) / sizeof(float);
  float* input = random_floats(queue, 2 * count, 1);
  const auto time_calls = [&](long calls) {
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    for (long i = 0; i < calls; ++i)
      ccl::allreduce(input, input + count, count, ccl::reduction::sum, comm, stream);
    queue.wait();
    return (MPI_Wtime() - start) / calls;
  };
  time_calls(number(3) + 1);
  return time_calls(number(2));
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2 && argc != 4) return 2;
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const std::vector<sycl::device> devices = sycl::platform(sycl::default_selector_v).get_devices();
  sycl::queue queue(devices[rank % devices.size()], sycl::property::queue::in_order());
  double seconds = argc == 2 ? gemm_seconds(queue) : all_reduce_seconds(queue, rank, ranks, argv);
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  if (rank == 0) std::printf("%.9g\n", seconds / ranks);
  return MPI_Finalize();
}
