# What `--preset NAME` adds. Your own flags, variables and options win, and a flag that this nsys lacks is left out.
#
# A `server` is known by one of its `commands`, unless an option of `without_port` follows; both are patterns. It is
# asked at its --host and --port, or its --uds. `start` and `stop` are sent only with --capture-range=cudaProfilerApi,
# and with the first of `keys` that is given as an option or a variable.
# `programs` are the words by which the engine is known in a command, and `spawn` makes it start workers with exec.

vllm:
  flags: {trace-fork-before-exec: "true", cuda-graph-trace: node}
  variables: &spawn {VLLM_WORKER_MULTIPROC_METHOD: spawn}
  spawn: *spawn
  programs: [vllm]
  server:
    commands: ['vllm serve', 'vllm\.entrypoints\.openai\.api_server', 'vllm\.entrypoints\.cli\.main serve']
    without_port: [--headless, --help, --grpc]
    keys: [api-key, VLLM_API_KEY]
    port: 8000
    health: /health
    start: /start_profile
    stop: /stop_profile
    needs: vLLM has these requests only when it is started with --profiler-config.profiler cuda.

sglang:
  flags: {trace-fork-before-exec: "true", cuda-graph-trace: node}
  programs: [sglang]
  server:
    commands: ['sglang\.launch_server', 'sglang serve']
    without_port: [--help, --grpc-mode]
    keys: [admin-api-key, api-key]
    port: 30000
    health: /health
    start: /start_profile
    start_body: '{"activities": ["CUDA_PROFILER"]}'
    stop: /stop_profile

# PyTorch publishes no command of its own. These are nsys's switches for it: an NVTX range around each operator,
# the libraries that it calls, and the variable without which torch.cuda.nvtx cannot start a capture range.
pytorch:
  flags: {trace: "cuda,nvtx,osrt,cudnn,cublas", pytorch: autograd-nvtx, cuda-graph-trace: node}
  variables: {NSYS_NVTX_PROFILER_REGISTER_ONLY: "0"}
