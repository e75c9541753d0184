# Kernels that communicate rather than compute, as patterns on demangled names. `analyze --comm REGEX` adds more.
# The namespace matters: `combine` alone also names attention kernels.
NCCL: 'nccl(Symk)?(Dev)?Kernel'
DeepEP: '\b(deep_ep|hybrid_ep|dpsk::ep)::'
NVSHMEM: '\bnvshmemi_|_on_stream_kernel'
vLLM and SGLang all-reduce: 'cross_device_reduce_'
