# The faults that nsysdoc knows, most telling first. docs/faults.md is made from this file.
#
#   verdicts, phases  when the rule applies (default: any fault, in any phase)
#   sign              a function in nsysdoc/diagnosis/signs; it fills the {names} in title and advice
#   says              or a pattern in nsys's own words
#   prints            or a pattern in output that may be the app's, which never makes a verdict
#   remedies          sets of changes to try, after any that the sign adds
#   seen_as           the sign in words, for the manual
#   explains: false   a symptom or a note, not a cause
#   reported: true    known only from public reports, and never reproduced
#   about_line: true  nsys refused the flags or the program, so no stand-in trial can add anything

- id: mangled-flag
  phases: [preflight, agent-start, agent-connect, app-launch]
  sign: usage.mangled_flag
  about_line: true
  seen_as: A dash, quote or space in a flag is not the plain character.
  title: "`{flag}` is not a flag to nsys: a dash, quote or space in it was changed, as web pages do"
  advice: Type the flag again with plain characters.

- id: unknown-flag
  phases: [preflight]
  sign: usage.unknown_flag
  about_line: true
  seen_as: nsys says that an option is unrecognised or ambiguous.
  title: nsys {version} has no flag {flag}
  advice: Flags differ between versions; `nsys profile --help` lists this one's.

- id: refused-value
  phases: [preflight]
  sign: usage.refused_value
  about_line: true
  seen_as: nsys calls a value illegal, or a flag stands twice.
  title: nsys {version} refuses {flag} as it was given
  advice: "`nsys profile --help` lists this version's values. Each flag needs one, and may stand only once."

- id: on-exit-never-fires
  sign: startup.lost_sigchld
  seen_as: The agent launcher is a zombie that nsys never reaps, and the log lacks `Agent launcher exited`.
  title: >-
    {suspect} {verb} SIGCHLD inside nsys, so nsys never learns that its agent launcher has exited:
    its on_exit handler does not run
  advice: Keep the library from nsys alone; your program can still have it. Tell the library's owner about SIGCHLD.

- id: state-file-damaged
  sign: startup.damaged_state
  remedies: [[{edit: tmpdir}]]
  seen_as: nsys holds its own session lock and never gets further.
  title: nsys's state file {path} is damaged, and nsys waits for it to become whole
  advice: Use another TMPDIR, or delete that file when no nsys is running.

- id: lock-held
  sign: startup.lock_held
  remedies: [[{edit: tmpdir}]]
  seen_as: /proc/locks shows nsys waiting for its session lock.
  title: "{holder} holds the lock on nsys's sessions"
  advice: Use another TMPDIR, or resume or end that process if it is yours.

- id: helper-hangs
  sign: startup.stuck_helper
  remedies: [[{edit: tmpdir}]]
  seen_as: A program that nsys runs for itself, usually `df`, does not return.
  title: nsys runs {program}, and {program} does not return
  advice: The usual cause is a network mount that does not answer. nsys works without it, with a warning.

- id: loopback-unreachable
  sign: startup.loopback
  seen_as: nsys cannot connect to its agent, and a test connection to 127.0.0.1 fails too.
  title: nsys reaches its agent over TCP on 127.0.0.1, and loopback does not work here
  advice: Bring it up with `ip link set lo up`, or ask the host's owner to allow loopback traffic.

- id: tmp-unwritable
  phases: [app-launch]
  sign: startup.read_only_tmp
  seen_as: "`Cannot create CUDA config file`, whatever TMPDIR is."
  title: /tmp {trouble}, and nsys writes there whatever TMPDIR says
  advice: Mount a writable /tmp, with `--tmpfs /tmp` in Docker or an emptyDir volume in Kubernetes.

- id: shm-unwritable
  phases: [app-launch]
  sign: startup.read_only_shm
  seen_as: "`SystemException` as the app is launched, and /dev/shm is missing, read-only or full."
  title: /dev/shm {trouble}, and nsys keeps a semaphore there
  advice: "Mount a writable /dev/shm, with `--shm-size=1g` in Docker or an emptyDir with `medium: Memory` in Kubernetes."

- id: tmpdir-unusable
  sign: startup.bad_tmpdir
  remedies: [[{edit: tmpdir}]]
  seen_as: TMPDIR is missing, read-only or full.
  title: TMPDIR, {path}, {trouble}
  advice: nsys keeps its state and all raw data there. Point TMPDIR at a writable folder with room.

- id: state-folder-foreign
  phases: [preflight, agent-start, agent-connect, app-launch]
  sign: startup.foreign_state_folder
  remedies: [[{edit: tmpdir}]]
  seen_as: "`Failed to create directory` under $TMPDIR/nvidia."
  title: nsys keeps its state under {path}, and may not write there
  advice: Use a TMPDIR of your own, or have that folder made writable for all.

- id: preload-breaks-launcher
  sign: startup.launcher_aborted
  seen_as: "`Failed to probe the process (sync). Timeout: 2 sec`, with a preloaded library."
  title: "{suspect} is preloaded into nsys-launcher, which then aborts, as it does when a library starts a thread in it"
  advice: Keep the preload from nsys, and hand it to your program with -e.

- id: agent-dies-at-start
  phases: [preflight, agent-start, agent-connect]
  says: 'Failed to probe the process \(sync\)\. Timeout: 75 sec'
  remedies: [[{edit: tmpdir}]]
  seen_as: "`Failed to probe the process (sync). Timeout: 75 sec`, at once."
  title: nsys's agent died as it started
  advice: Check the free space in TMPDIR and /dev/shm, and the container's memory limit.

- id: counters-in-use
  says: Already under profiling
  reported: true
  remedies:
    - - {edit: unset, name: gpu-metrics-devices}
      - {edit: unset, name: gpu-metrics-device}
      - {edit: unset, name: gpu-metrics-frequency}
      - {edit: unset, name: gpu-metrics-set}
  seen_as: "`Already under profiling`."
  title: Another program, usually DCGM, holds the GPU's performance counters
  advice: Leave out GPU metrics, or have DCGM's profiling paused.

- id: no-interpreter-line
  says: Is the "#!" sequence missing
  about_line: true
  remedies: [[{edit: through-env}]]
  seen_as: "`Unknown executable format`."
  title: "Your script has no #! line, and unlike a shell nsys will not guess one"
  advice: "Begin it with `#!/bin/bash`, or name its interpreter in front of it."

- id: exec-fails
  verdicts: [app-problem, failure]
  sign: running.exec_failed
  about_line: true
  seen_as: Exit 0 and a report, but nothing from the app; only nsys-launcher's log tells.
  title: "{program} cannot be started, and nsys does not say so"
  advice: "Check its #! line: that interpreter must exist, and Windows line ends spoil its name."

- id: app-fails-alone
  verdicts: [app-problem]
  sign: running.own_fault
  seen_as: The program fails or deadlocks in the same way without nsys.
  title: Your program {ending} without nsys too
  advice: Mend the program first; nsys is not the cause.

- id: injected-threads
  sign: running.injected_threads
  remedies: [[{edit: untrace, name: opengl}, {edit: untrace, name: osrt}, {edit: untrace, name: nvtx}]]
  seen_as: The app's main thread has ended, and only nsys's threads are left in it.
  title: Your program's main thread ended with pthread_exit, and the threads that nsys injected keep the process alive
  advice: End main with return or exit(), or trace less.

- id: orphans
  sign: running.orphans
  remedies: [[{edit: set, name: wait, value: primary}]]
  seen_as: The app has ended, and a process that it started has not.
  title: "nsys waits for processes that your program left behind: {names}"
  advice: Add --wait=primary, or have the program end its children. If they do the real work, let nsys wait.

- id: launcher-died
  sign: running.launcher_died
  remedies: [[{edit: tmpdir}]]
  seen_as: nsys-launcher is a zombie during collection.
  title: nsys-launcher has died, so nsys will never hear that your program ended
  advice: It dies when TMPDIR fills up or something kills it. Free some space; `nsys stop` still saves the report.

- id: agent-lost-at-start
  sign: running.false_start
  remedies: [[{edit: set, name: sample, value: none}, {edit: set, name: cpuctxsw, value: none}]]
  seen_as: >-
    `Connection to Agent lost`, `Local Endpoint is not available` or `End of file` before the app starts, now and then,
    with exit 0 or 1.
  title: nsys lost its agent as it started, as it does now and then on busy cores
  advice: Try again. It is rarer with `-s none --cpuctxsw=none`, and on cores that are not overloaded or throttled.

- id: agent-lost
  sign: running.agent_lost
  seen_as: "`Connection to Agent lost`, exit 0 and no report."
  title: nsys's agent died during the run, and the data with it
  advice: >-
    Suspect the out-of-memory killer, or a scheduler that signals every process. Raise the memory limit, or collect less.

- id: allocator-and-osrt
  verdicts: [hang, crash]
  phases: [app-run]
  sign: running.allocator
  remedies: [[{edit: untrace, name: osrt}]]
  seen_as: The app hangs or crashes, in most runs, with jemalloc or a like allocator and `-t osrt`.
  title: OS runtime tracing (-t osrt) and the allocator {library} do not work together
  advice: Leave osrt out of -t, or profile with the default allocator.

- id: symbol-server-silent
  phases: [report]
  sign: report.symbol_server
  remedies: [[{edit: drop, name: DEBUGINFOD_URLS}]]
  seen_as: The report stalls while DEBUGINFOD_URLS is set (nsys 2026.1 and later).
  title: nsys waits for the symbol server in DEBUGINFOD_URLS, which does not answer
  advice: Unset DEBUGINFOD_URLS. In a run that is stuck there now, one Ctrl-C skips the symbols and keeps the report.

- id: report-spins
  phases: [report]
  sign: report.spinning_agent
  remedies: [[{edit: set, name: sample, value: none}, {edit: set, name: cpuctxsw, value: none}]]
  seen_as: The agent computes without end while it makes the report (seen now and then on 2022.4).
  title: nsys's agent does not finish the report
  advice: Turn CPU sampling off, or use a newer nsys.

- id: importer-unusable
  sign: report.importer
  seen_as: "`Importer error status`, exit 0 and only a .qdstrm file."
  title: nsys's importer {trouble}, so the raw data never becomes a report
  advice: >-
    Install what it lacks (libdw.so.1 is in libdw1 on Debian and Ubuntu, elfutils-libs on RHEL). The data is not lost:
    `QdstrmImporter -i X.qdstrm -o X.nsys-rep` of the same nsys version converts it, on any machine.

- id: output-path
  sign: report.output_path
  seen_as: Exit 0, and the report is at $TMPDIR/nsys-report-XXXX.nsys-rep.
  title: "The report cannot go where -o says: {trouble}"
  advice: nsys neither overwrites a report without `-f true` nor makes folders.

- id: capture-range-never-starts
  verdicts: [no-report]
  sign: report.capture_range
  seen_as: "`No reports were generated`, with --capture-range."
  title: The capture range ({kind}) never started, so nothing was collected
  advice: >-
    For cudaProfilerApi the program must call cudaProfilerStart (torch.cuda.profiler.start()). For nvtx the name in -p
    must match, and PyTorch's ranges need NSYS_NVTX_PROFILER_REGISTER_ONLY=0.

- id: starts-too-late
  verdicts: [no-report]
  sign: report.late_start
  seen_as: Exit 0, no message and no file, with --delay or --start-later.
  title: Your program ended before {flag} let collection begin
  advice: Start collecting sooner.

- id: report-damaged
  sign: report.damaged
  seen_as: The report is cut off, or `nsys export` cannot read it.
  title: The report does not open
  advice: Check the free space in the output folder and TMPDIR, and that nothing ends nsys while it writes.

- id: nsys-killed
  sign: running.nsys_killed
  reported: true
  seen_as: nsys dies of SIGKILL or SIGTERM, and the report is empty or missing.
  title: Something killed nsys before it had written the report
  advice: Ray, Slurm and the out-of-memory killer do that. Stop the session first, and give it time to write.

- id: stray-agent
  verdicts: [inconclusive]
  sign: running.stray_agent
  seen_as: An agent runs on after its `nsys profile` was killed.
  title: Agent {pid} has outlived its `nsys profile`
  advice: "`nsysdoc attach --salvage PID` saves what it has collected. After that it is safe to kill."

- id: data-missing
  verdicts: [incomplete-report]
  sign: report.data_missing
  explains: false
  seen_as: The report opens, but lacks CUDA data.
  title: Data is missing from the report
  advice: The finding names one of the causes that `analyze` knows, with its cure.

- id: stuck-app
  verdicts: [hang]
  phases: [app-run]
  sign: running.stuck_app
  explains: false
  seen_as: Every thread of the app waits for another one, with no timer.
  title: Your program is stuck
  advice: The bundle holds its stacks.

- id: never-ready
  verdicts: [healthy, hang]
  sign: running.never_ready
  explains: false
  seen_as: The program never prints what `--ready` looks for.
  title: Your program never printed what --ready looks for
  advice: Check the pattern. Under nsys stdout is a pipe, so Python needs -u or flush=True.

- id: app-rests-alone
  verdicts: [healthy]
  sign: running.resting_app
  explains: false
  seen_as: The program neither computes nor prints, with nsys or without.
  title: Your program comes to a standstill without nsys too
  advice: If it should have been working or have ended, it hangs by itself.

- id: window-not-reached
  verdicts: [healthy]
  sign: report.window_not_reached
  explains: false
  seen_as: A program that never ends was stopped before its capture range or delay came.
  title: Collection had not begun when the program was stopped, so no report was checked
  advice: Use --observe SECONDS to watch until the capture range or delay has come.

- id: no-cpu-sampling
  verdicts: [healthy]
  sign: report.no_perf
  explains: false
  seen_as: No message and no CPU samples; `nsys status -e` says that perf_event_open fails.
  title: "The report has no CPU samples: perf_event_open is denied here"
  advice: Add `-s none --cpuctxsw=none`, or give the container CAP_SYS_ADMIN or CAP_PERFMON.

- id: fork-tracing-slow
  verdicts: [healthy]
  sign: report.slow_fork_tracing
  explains: false
  seen_as: The agent is busy for a minute after an app with many forks has ended.
  title: With --trace-fork-before-exec and many forks the report is slow, not hung
  advice: Wait for it.

- id: two-profilers
  verdicts: [healthy, failure, incomplete-report]
  prints: CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED
  explains: false
  seen_as: The app prints `CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED`.
  title: Another profiler, such as torch.profiler, seems to run under nsys, and will record no kernels
  advice: Use one profiler at a time.
