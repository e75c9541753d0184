# What `nsysdoc diagnose` tries and how long it waits. A file given to --config overrides single keys.

# Seconds for which a state must last before it is believed.
limits:
  lost_signal: 0.3    # the agent launcher has exited and nsys has not noticed
  proof: 1.0          # any other state that cannot end by itself
  lock: 4.0           # nsys's lock is held by a process that is still running
  helper: 10.0        # a program that nsys runs for itself does nothing
  startup_idle: 6.0   # nsys does nothing, in one phase before the app starts
  startup: 20.0       # one phase before the app starts, however busy
  serving: 1.5        # a server's threads all wait for work
  stuck: 4.0          # nothing moves, and a thread waits for a lock, or for a rank that is elsewhere in the code
  waiting: 6.0        # nothing moves, and all threads wait for one another
  in_step: 20.0       # nothing moves, and all ranks are in the same collective, or wait for a GPU whose state is unknown
  quiet: 60.0         # nothing moves, and the app sleeps, polls, or waits for something outside
  busy: 60.0          # the app works, or is in one long call; then the session is stopped and the report checked
  verify: 20.0        # the same, when verifying the cure of a fault that comes before the app
  ready: 60.0         # takes the place of quiet for a server, before it is ready and while it owes an answer
  orphans: 4.0        # nsys waits for idle processes that the app left behind
  busy_orphans: 20.0  # the same, for processes that are not idle
  network: 3.0        # the report waits on a connection
  report_idle: 10.0   # the report makes no progress
  report: 180.0       # the report burns CPU with no sign of progress
  report_brief: 60.0  # the same after a short run; it grows to ten times the run's length
  rewrite: 60.0       # a program that is to be ended still writes a file

budget: 600   # seconds for a whole diagnosis
max_runs: 40  # how often the user's app may be started

stand_in: [echo, "0"]

# nsys's default tracers.
default_tracers: [cuda, nvtx, osrt, opengl]

# What a fix gives up with each tracer or flag. The cheapest working fix wins.
tracers:
  opengl: {cost: 3, loses: OpenGL trace}
  osrt: {cost: 10, loses: OS runtime trace}
  nvtx: {cost: 20, loses: NVTX ranges}
  cuda: {cost: 1000, loses: CUDA trace}
  cuda-hw: {cost: 1000, loses: CUDA trace}
  cuda-sw: {cost: 1000, loses: CUDA trace}

# Flags that are on by default, with the value that turns each off.
switches:
  sample: {cost: 6, loses: CPU samples, disable: none}
  cpuctxsw: {cost: 7, loses: thread scheduling, disable: none}

# Libraries that nsys loads if it finds them, and can do without.
optional_libraries:
  libnvidia-ml.so.1: {cost: 2, loses: what nsys itself reads from NVML}
  libGL.so: {cost: 4, loses: what nsys itself reads from OpenGL}
  libGLX_nvidia.so.0: {cost: 4, loses: what nsys itself reads from OpenGL}

# Never removed when the environment is bisected.
essential_variables: [PATH, HOME, PWD, TMPDIR, _, SHLVL, OLDPWD]

# Tried when the environment lacks them. @FOLDER@ is one that can be written to.
usual_variables: {HOME: "@FOLDER@", USER: nsys, LOGNAME: nsys, PATH: "/usr/local/bin:/usr/bin:/bin", SHELL: /bin/sh,
                  LANG: C.UTF-8, TERM: dumb}

# The rows that NVIDIA's support asks for, run by --matrix full.
ladder:
  - {stand_in: true, flags: []}
  - {flags: [-t, osrt]}
  - {flags: [-t, cuda]}
  - {flags: [-t, nvtx]}
  - {flags: [-t, none]}
  - {flags: [-t, none, -s, none, --cpuctxsw=none]}
