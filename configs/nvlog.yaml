# nsys logs only when NVLOG_CONFIG_FILE names a file like these. @FOLDER@ stands for the log folder.
full: |
  + 100iwef   global
  $ @FOLDER@/nsight-sys-${pid}.log
  ForceFlush
  Format $sevc$time|${name:0}|PID${pid:0}|TID${tid:0}|${file:0}:${line:0}[${sfunc:0}]:$text

# Only the CLI's milestones. The full log also writes from inside the app, which changes its timing.
# A name matches by prefix, and the agent's quadd_daemon_* loggers write for as long as it collects.
lean: |
  - 100iwef quadd_daemon_
  + 100iwef quadd_agent_api
  + 100iwef quadd_agent_controller
  + 100iwef quadd_common_process_resumer
  + 100iwef quadd_common_process_waiter
  + 100iwef quadd_common_session_manager
  + 100iwef quadd_daemon
  + 100iwef quadd_process_launcher_executable
  $ @FOLDER@/nsight-sys-${pid}.log
  ForceFlush
  Format $sevc$time|${name:0}|PID${pid:0}|TID${tid:0}|${file:0}:${line:0}[${sfunc:0}]:$text

# Added to `lean` for trials, which are short. It names the agent's raw file, so that one can be removed after a crash.
trial: |
  + 100iwef quadd_agent_session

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
