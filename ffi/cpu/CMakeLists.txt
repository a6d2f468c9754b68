target_sources(_native PRIVATE cpu.cc handlers.cc threads.cc)
