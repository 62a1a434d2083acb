overlap_folder(reports USES results traces PARTS commands formats health)
