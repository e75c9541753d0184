"""Lets the CUDA wheel of vLLM 0.36.0 run on a CPU, with plain PyTorch in place of its CPU kernels. Greedy only."""

import os

import torch
from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import CpuArchEnum


class Platform(CpuPlatform):
    @classmethod
    def get_cpu_architecture(cls):  # x86 insists on triton-cpu; any other has a runner without it
        return CpuArchEnum.OTHER

    @classmethod
    def import_kernels(cls):
        for f in KERNELS:
            setattr(torch.ops._C, f.__name__, f)

    @classmethod
    def check_and_update_config(cls, config):
        pc, method = config.parallel_config, os.environ.get("VLLM_WORKER_MULTIPROC_METHOD", "fork")
        backend = pc.distributed_executor_backend
        super().check_and_update_config(config)
        pc.distributed_executor_backend = backend  # as on a GPU: one engine process for TP=1,
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = method  # and the start method is not forced


def rows(idx, loc):
    loc = loc.tolist()
    return [(b, r, loc[b], loc[b + 1]) for b, r in enumerate(idx.tolist())]


def init_cpu_memory_env(*_):  # each worker calls this first
    from vllm import _cpu_ops

    for f in WRAPPERS:
        setattr(_cpu_ops, f.__name__, f)


def gather_block_table_cpu(table, out, idx, num_blocks, _):
    for b, r in enumerate(idx.tolist()):
        out[b, : num_blocks[r]] = table[r, : num_blocks[r]]


def compute_slot_mapping_cpu(table, slots, idx, loc, pos, size, enabled, pad):
    slots.fill_(pad)
    for _, r, s, e in rows(idx, loc):
        slots[s:e] = table[r, pos[s:e] // size].long() * size + pos[s:e] % size


def prepare_prefill_inputs_cpu(ids, _next, idx, loc, tokens, prefill, done):
    for _, r, s, e in rows(idx, loc):
        if done[r] < prefill[r]:
            ids[s:e] = tokens[r, done[r] : done[r] + e - s]


def prepare_pos_seq_lens_cpu(idx, loc, done, pos, lens):
    lens.zero_()
    for b, r, s, e in rows(idx, loc):
        pos[s:e] = done[r] + torch.arange(e - s)
        lens[b] = done[r] + e - s


def combine_sampled_and_draft_tokens_cpu(ids, idx, last, loc, lens, prefill, *_):
    for b, r, _, e in rows(idx, loc):
        if lens[b] > prefill[r]:
            ids[e - 1] = last[r].item()
    return loc[1 : len(idx) + 1].long() - 1


def post_update_cpu(idx, done, last, _counts, sampled, num, _rejected, loc, tokens, total):
    for b, r, s, e in rows(idx, loc):
        if r >= 0:
            if num[b]:
                last[r] = tokens[r, total[r]] = int(sampled[b, 0])
                total[r] += 1
            done[r] += e - s


def gumbel_sample_cpu(logits, *_):
    return logits.argmax(-1)


def nothing(name):
    def f(*_, **__):
        pass

    f.__name__ = name
    return f


def cpu_attn_reshape_and_cache(key, value, keys, values, slots, *_, **__):
    size, keep = keys.shape[2], (slots >= 0).nonzero()[:, 0]
    s = slots[keep]
    keys[s // size, :, s % size], values[s // size, :, s % size] = key[keep], value[keep]


def cpu_attention_with_kv_cache(
    query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **_
):
    size, loc = key_cache.shape[2], query_start_loc.tolist()
    for b, n in enumerate(seq_lens.tolist()[: len(loc) - 1]):
        s, e, blocks = loc[b], loc[b + 1], block_table[b, : -(-n // size)].long()
        k, v = (c[blocks].transpose(0, 1).flatten(1, 2)[:, :n] for c in (key_cache, value_cache))
        mask = torch.ones(e - s, n, dtype=torch.bool).tril(n - e + s)
        o = torch.nn.functional.scaled_dot_product_attention(
            query[s:e].transpose(0, 1), k, v, mask, scale=scale, enable_gqa=True
        )
        output[s:e] = o.transpose(0, 1).reshape(output[s:e].shape)


KERNELS = [init_cpu_memory_env, *map(nothing, ["gelu_new", "silu_and_mul"])]  # looked up, never called
WRAPPERS = [
    gather_block_table_cpu,
    compute_slot_mapping_cpu,
    prepare_prefill_inputs_cpu,
    prepare_pos_seq_lens_cpu,
    combine_sampled_and_draft_tokens_cpu,
    post_update_cpu,
    gumbel_sample_cpu,
    cpu_attn_reshape_and_cache,
    cpu_attention_with_kv_cache,
    *map(
        nothing, ["cpu_attn_get_scheduler_metadata", "apply_logit_bias_cpu", "cpu_topp_sampling", "cpu_topk_sampling"]
    ),
]
