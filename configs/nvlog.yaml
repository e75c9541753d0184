# Errors and warnings that healthy runs log too.
harmless:
  - pattern: File '.*' is not found
    example: "'nsys-config.ini' is not found"
    why: nsys looks for optional files
  - pattern: perf_event_open\(\) failed
    example: perf_event_open() failed
    why: nsys tries several perf events and keeps those that work
  - pattern: Couldn't load NVML library|NVML isn't loaded|NVML library could not be loaded
    example: Couldn't load NVML library
    why: nsys works without NVML
  - pattern: Failed to load libcuda|Couldn't load driver|No mule driver|GPU list is empty|Failed to get .* export table
    example: Failed to load libcuda.so.1
    why: without a GPU driver there is no GPU trace, but nothing hangs
  - pattern: "Failed to open session manager file lock: mode=1"
    example: Failed to open session manager file lock
    why: the lock file does not exist before the first run
