# The kinds of kernels, as patterns on demangled names. The first kind that fits counts, and a kernel that none fits is `other`.

# Searched for in the whole name; `analyze --comm REGEX` adds more. The namespace matters, since `combine` alone also
# names attention kernels. A matrix product that is fused with a collective is compute.
communication:
  NCCL: 'nccl(Symk?)?(Dev)?Kernel|\bnccl_ep::'
  DeepEP: '\b(deep_ep|hybrid_ep|dpsk::ep)::'
  NVSHMEM: '\bnvshmemi_|_on_stream_kernel'
  vLLM and SGLang: 'cross_device_reduce_|\ball_reduce_(one|two|1|2)_?shot_\w*kernel|\ball_gather_((direct|inbox|push)_)?kernel|\breduce_scatter_(pull|res\w*)_kernel|\bmnnvl_\w+_kernel|allreduce_prototype_twoshot'
  FlashInfer and TensorRT-LLM: 'allreduce_fusion_kernel|(moe|helix)AllToAllKernel|moeA2A(Dispatch|Combine)Kernel|(?i:(one|two)shotAllReduce\w*Kernel)|\ball(gather|reduce)_kernel|\bfused_\w*allreduce\w*_kernel'
  PyTorch symmetric memory: '(one|two)_shot_(all_reduce|reduce_scatter)\w*_kernel|multimem_\w*(all_reduce|all_gather|reduce|one_?shot)\w*_kernel'
  SGLang: '\bnvlink_(push|pull)_kernel|\ball_reduce_rmsnorm_\w*shot_\w*kernel|\bfused_all_reduce_(pull|push)|\bfront_all_gather_kernel'

# These are searched for in the readable name, whatever the case.
moe:
  routing and experts: 'moe|expert|topk_?(gating|softmax)|grouped_topk|routing|matmul_ogs'
attention:
  FlashAttention and its kin: 'attn|attention|flash_(fwd|bwd)|flash::|fmha|\bmla|_mla|sdpa'
  FlashInfer: 'Batch(Prefill|Decode)|MergeStates'
  SGLang's Triton kernels: '^_fwd_(grouped_)?kernel'
gemm:
  cuBLAS and CUTLASS: 'gemm|gemv|nvjet|splitKreduce|^bmm_|matmul|marlin|machete|scaled_mm|triton_tem_'
  convolutions, which are computed as products: 'xmma|[dw]grad|fprop|conv(olve|\d)'
  ROCm: '^Cijk_'
norm:
  all: 'rms_?norm|layer_?norm|batch_?norm|group_?norm|\bbn_|triton_(red|per)_.*(rsqrt|norm)'
elementwise:
  all: 'elementwise|triton_poi_|act_and_mul|silu|gelu|rotary|rope|multi_tensor_apply'
