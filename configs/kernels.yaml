# Kernels that communicate rather than compute, as patterns on demangled names. `analyze --comm REGEX` adds more.
# The namespace matters: `combine` alone also names attention kernels. A matrix product fused with a collective is compute.
NCCL: 'nccl(Symk?)?(Dev)?Kernel|\bnccl_ep::'
DeepEP: '\b(deep_ep|hybrid_ep|dpsk::ep)::'
NVSHMEM: '\bnvshmemi_|_on_stream_kernel'
vLLM and SGLang: 'cross_device_reduce_|\ball_reduce_(one|two|1|2)_?shot_\w*kernel|\ball_gather_((direct|inbox|push)_)?kernel|\breduce_scatter_(pull|res\w*)_kernel|\bmnnvl_\w+_kernel|allreduce_prototype_twoshot'
FlashInfer and TensorRT-LLM: 'allreduce_fusion_kernel|(moe|helix)AllToAllKernel|moeA2A(Dispatch|Combine)Kernel|(?i:(one|two)shotAllReduce\w*Kernel)|\ball(gather|reduce)_kernel|\bfused_\w*allreduce\w*_kernel'
PyTorch symmetric memory: '(one|two)_shot_(all_reduce|reduce_scatter)\w*_kernel|multimem_\w*(all_reduce|all_gather|reduce|one_?shot)\w*_kernel'
