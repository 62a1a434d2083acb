// Prints the seconds per MPI_Allreduce of floats, timed as nccl-tests does.
// usage: bare_mpi BYTES ITERATIONS WARMUP

#include <mpi.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  MPI_Init(&argc, &argv);
  const auto number = [&](int i) { return static_cast<int>(std::strtol(argv[i], nullptr, 10)); };
  const int count = number(1) / 4;
  // The same memory as overlap's: one mapping that asks for huge pages.
  const std::size_t bytes = 2 * sizeof(float) * count;
  auto* input = static_cast<float*>(
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  madvise(input, bytes, MADV_HUGEPAGE);
  std::fill_n(input, 2 * count, 1.0F);
  float* output = input + count;
  const auto time_calls = [&](int calls) {
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    for (int i = 0; i < calls; ++i)
      MPI_Allreduce(input, output, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    return (MPI_Wtime() - start) / calls;
  };
  time_calls(number(3) + 1);
  double seconds = time_calls(number(2));
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (rank == 0) std::printf("%.9g\n", seconds / ranks);
  return MPI_Finalize();
}
