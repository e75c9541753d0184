# The names that engines give their steps in a trace. Each is a pattern with some of these groups:
# `prefills`, `decodes` and `mixed` count requests, and `prefill_tokens` and `decode_tokens` their tokens.
vllm:
  - '^execute_(?:\d+_)?context_(?P<prefills>\d+)\((?:sq)?(?P<prefill_tokens>\d+)[^)]*\)_generation_(?P<decodes>\d+)\((?:sq)?(?P<decode_tokens>\d+)'
sglang:
  - '^step\[EXTEND bs=(?P<prefills>\d+)(?: toks=(?P<prefill_tokens>\d+))?'
  - '^step\[(?:DECODE|(?:TARGET_)?VERIFY) bs=(?P<decodes>\d+)'
  - '^step\[MIXED bs=(?P<mixed>\d+)'
  - '^step\[IDLE'
