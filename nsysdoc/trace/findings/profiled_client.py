"""A trace of a server's client, which has none of the server's work."""

import re
from collections.abc import Iterator

from nsysdoc.model.terms import Confidence, Finding
from nsysdoc.trace.examined import Examined, Weighed

_CLIENT = re.compile(
    r"(?:\S*/)?(curl|wget|ab|wrk|hey|locust|genai-perf)(?: |$)|.*\b(vllm bench serve|bench_serving|benchmark_serving)"
)


def find(seen: Examined) -> Iterator[Weighed]:
    if not len(seen.trace.ops) and (found := _CLIENT.match(seen.trace.program)):
        title = f"This is a trace of the client `{found[1] or found[2]}`, and the GPU work is in the server"
        advice = "Start the server under nsys: nsysdoc profile --preset vllm --load 'CLIENT' vllm serve MODEL"
        yield 1.0, Finding("client-profiled", title, Confidence.LIKELY, (), advice)
