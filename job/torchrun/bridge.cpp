#include "job/torchrun/bridge.h"

#include "job/torchrun/store.h"
#include "support/environment.h"
#include "support/files.h"
#include "support/text.h"

namespace overlap::torchrun {
namespace {

void start_server(const std::string& launch) {
  const std::filesystem::path server = library_folder() / "pmix-server";
  const std::string said = std::filesystem::exists(server)
                               ? output_of({server, launch})
                               : "this build lacks it. Install libpmix-dev, and build again";
  if (said == kReady) return;
  throw run_failure("cannot start the PMIx server that MPI needs under torchrun: {}.",
                    said.empty() ? "it died" : printable(said));
}

}  // namespace

void join_job(int rank) {
  // A script under one torchrun may launch this program many times.
  const std::string launch = std::to_string(Store("launches").count(std::to_string(rank)));
  Store store(launch);
  store.set(process_key(rank), std::to_string(getpid()));

  setenv("PMIX_MCA_gds", "hash", 1);  // the one layout that every version of PMIx reads
  setenv("PMIX_MCA_psec", "native", 1);
  if (integer_variable("LOCAL_RANK") == 0) start_server(launch);
  for (const std::string& line : split(store.get(variables_key(rank)), '\n')) {
    const std::size_t equals = line.find('=');
    setenv(line.substr(0, equals).c_str(), line.substr(equals + 1).c_str(), 1);
  }
  // Open MPI 4 knows no such launcher, and would run each rank by itself.
  setenv("OMPI_MCA_ess", "pmi", 1);
  setenv("OMPI_MCA_schizo", "^orte", 1);
}

}  // namespace overlap::torchrun
