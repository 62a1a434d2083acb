overlap_folder(profiler USES backends planner workloads PARTS doctor predict tune)
