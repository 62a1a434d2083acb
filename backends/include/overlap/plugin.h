/* The interface for collectives of your own, loaded with `overlap --plugin FILE.so`.
 * It is C, so any compiler and any language with a C interface will do. */
#ifndef OVERLAP_PLUGIN_H
#define OVERLAP_PLUGIN_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* overlap loads plug-ins of its own version and of every earlier one. Structs grow at the end. */
#define OVERLAP_PLUGIN_VERSION 1

enum overlap_dtype {
  OVERLAP_BF16,
  OVERLAP_FP16,
  OVERLAP_FP32,
  OVERLAP_FP64,
  OVERLAP_INT8,
  OVERLAP_UINT8,
  OVERLAP_INT32,
  OVERLAP_UINT32,
  OVERLAP_INT64,
  OVERLAP_UINT64
};

enum overlap_reduction { OVERLAP_SUM, OVERLAP_PROD, OVERLAP_MIN, OVERLAP_MAX, OVERLAP_AVG };

struct overlap_call {
  /* Device memory. In place, the smaller of the two lies at this rank's shard of the larger. */
  const void* send;
  void* receive;
  void* scratch;
  int64_t count; /* elements in the larger of the two */
  int32_t element_bytes;
  int32_t dtype;     /* an overlap_dtype */
  int32_t reduction; /* an overlap_reduction */
  int32_t in_place;
  int32_t root;
  int32_t rank; /* within the communicator */
  int32_t ranks;

  /* cuda: an ncclComm_t, and the cudaStream_t on which to queue the work without waiting for it.
   * xpu: pointers to a ccl::communicator and a ccl::stream, likewise. The call may also wait.
   * cpu: a pointer to an MPI_Comm, and null. The call runs on the communication stream's own
   * thread, and returns when the work is done. */
  void* communicator;
  void* stream;

  /* cpu only. `wait` completes `count` MPI_Requests in the way that --wait asks for. `reduce`
   * folds `count` elements of `from` into `into`, with this call's dtype and reduction; for an
   * average it sums. Both return 0 on success. */
  int (*wait)(const struct overlap_call* call, void* requests, int count);
  int (*reduce)(const struct overlap_call* call, const void* from, void* into, int64_t count);
  void* internal;
};

struct overlap_collective {
  const char* name; /* letters, digits and underscores */
  const char* summary;
  /* The built-in collective whose result it gives, such as "all_reduce". Buffers, expected values
   * and bus factor come from that one. */
  const char* like;
  const char* backend; /* "cpu", "cuda" or "xpu" */
  /* How much scratch memory a message of this size needs. May be null. */
  int64_t (*scratch_bytes)(int64_t message_bytes, int32_t ranks);
  /* Returns null, or a message that ends the job. */
  const char* (*run)(const struct overlap_call* call);
};

struct overlap_plugin {
  int32_t version; /* OVERLAP_PLUGIN_VERSION */
  int32_t count;
  const struct overlap_collective* collectives;
};

/* The one function that a plug-in defines. What it points to must never be freed. */
__attribute__((visibility("default"))) const struct overlap_plugin* overlap_plugin_entry(void);

#ifdef __cplusplus
}
#endif

#endif
