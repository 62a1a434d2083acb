overlap_folder(profiler USES backends traces results PARTS doctor tune)
