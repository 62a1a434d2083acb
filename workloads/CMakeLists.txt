overlap_folder(workloads USES collectives PARTS models parallel)
