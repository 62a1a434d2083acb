overlap_folder(profiler USES backends planner workloads PARTS doctor predict tune)
overlap_warm(overlap_profiler)
