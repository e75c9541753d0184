# What `nsysdoc profile --preset NAME` adds. Your own flags and variables win, and a flag that this nsys lacks is left out.

# From the profiling pages of vLLM and SGLang: follow the workers, and show the kernels inside CUDA graphs.
vllm:
  flags: {trace-fork-before-exec: "true", cuda-graph-trace: node}
  variables: {VLLM_WORKER_MULTIPROC_METHOD: spawn}
sglang:
  flags: {trace-fork-before-exec: "true", cuda-graph-trace: node}

# PyTorch publishes no command of its own. These are nsys's switches for it: an NVTX range around each operator,
# the libraries that it calls, and the variable without which torch.cuda.nvtx cannot start a capture range.
pytorch:
  flags: {trace: "cuda,nvtx,osrt,cudnn,cublas", pytorch: autograd-nvtx, cuda-graph-trace: node}
  variables: {NSYS_NVTX_PROFILER_REGISTER_ONLY: "0"}
