target_sources(_native PRIVATE handlers.cc)
