"""Steps by kind, on traces of real vLLM and SGLang whose answers are known from the engines' own logs."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from traces import command, edited, ids, of, path_of, torch_trace

from nsysdoc.trace.names import computing_kind, short_name

DECODE, PREFILL = "execute_context_0(0)_generation_{0}({0})", "execute_context_1(512)_generation_0(0)"


def counts(analysis):
    return {kind.name: kind.count for kind in analysis.steps.kinds}


def stepping(tmp_path, steps, rank=None):
    """Each step is its range's name, a pause in `load` and the length of its kernel, in microseconds."""
    launches, ranges, now = [], [], 1
    for name, pause, work in steps:
        launches.append((now + pause, 5, now + pause + 10, work, "gemm"))
        ranges += [(now, pause + work + 15, name), (now, pause, "load")]
        now += pause + work + 20
    return torch_trace(tmp_path, launches, ranges, rank)


def training(tmp_path, pauses, work=6000, rank=None):
    return stepping(tmp_path, [(f"ProfilerStep#{n}", pause, work) for n, pause in enumerate(pauses)], rank)


def test_vllm_with_labels():
    analysis = of("vllm-eager")
    assert counts(analysis) == {"decode": 92, "mixed": 4, "prefill": 4, "empty": 8}
    assert [batch.size for batch in analysis.steps.kinds[0].batches] == [7, 8]
    assert (ids(analysis)[0], "launch-queue-deep" in ids(analysis)) == ("gpu-starved", False)


def test_vllm_without_labels_has_two_kinds_and_no_anomaly():
    analysis = of("vllm-graphs")
    assert (counts(analysis), "slow-step" in ids(analysis)) == ({"graph replay": 189, "no graph": 11}, False)
    assert [(kind.name, kind.percent) for kind in analysis.kernel_kinds[:2]] == [("gemm", 85.3), ("attention", 7.4)]


def test_sglangs_queue_fills_in_its_prefills():
    analysis = of("sglang-queue-full")
    kinds = {kind.name: (kind.count, round(kind.blocked_ms, 1)) for kind in analysis.steps.kinds}
    assert (kinds, analysis.steps.steady_count) == ({"prefill": (6, 964.3), "decode": (12, 0)}, 18)


def test_one_labelled_step_is_a_step_and_its_layers_are_not(tmp_path):
    layers = [(1 + n, 1, 100 + 50 * n, 45, f"kernel{n % 5}") for n in range(200)]
    steps = of(torch_trace(tmp_path, layers, [(1, 250, "step[DECODE bs=16]")])).steps
    assert (steps.count, steps.kinds[0].batch, steps.mean_ms) == (1, 16, pytest.approx(10, abs=0.01))


def test_a_prefill_holds_up_decoding_and_a_pause_is_no_step(tmp_path):
    decodes = [(DECODE.format(4), 0, 5000)] * 5
    path = stepping(
        tmp_path, [(PREFILL, 0, 90_000), *decodes, (PREFILL, 0, 80_000), *decodes, ("idle", 900_000, 0), *decodes]
    )
    events = json.loads(path.read_text())
    events["traceEvents"] = [one for one in events["traceEvents"] if one.get("args", {}).get("correlation") != 12]
    path.write_text(json.dumps(events))
    analysis = of(path)
    assert (round(analysis.steps.decode_stood_still_ms), round(analysis.steps.between_ms)) == (80, 900)
    assert "slow-step" not in ids(analysis)


def test_steps_that_alternate_are_told_by_their_mean(tmp_path):
    analysis = of(training(tmp_path, [16_000, 194_000] * 10))
    assert (round(analysis.steps.mean_ms), round(analysis.steps.gpu_busy_percent)) == (111, 5)
    assert (ids(analysis), "load" in analysis.findings[0].title) == (["gpu-starved"], True)


NAMES = st.sampled_from([DECODE.format(1), DECODE.format(9), PREFILL])
TIMES = st.sampled_from([0, 30, 5000, 200_000])


@settings(max_examples=80)
@given(steps=st.lists(st.tuples(NAMES, TIMES, TIMES.filter(bool)), min_size=1, max_size=20), labelled=st.booleans())
def test_the_parts_add_up_to_the_time_that_was_judged(tmp_path, steps, labelled):
    named = [(name if labelled else f"ProfilerStep#{n}", *times) for n, (name, *times) in enumerate(steps)]
    found = of(stepping(tmp_path, named)).steps
    assert sum(kind.total_ms for kind in found.kinds) + found.between_ms == pytest.approx(
        found.end_ms - found.start_ms, abs=0.01
    )
    assert (found.count, sum(kind.count for kind in found.kinds)) == (len(steps), found.steady_count)
    for one in (found, *found.kinds):
        assert one.compute_ms + one.exposed_comm_ms + one.transfer_ms + one.idle_ms == pytest.approx(
            one.mean_ms, abs=0.001
        )


@pytest.mark.parametrize(("limit", "code"), [("20", 1), ("40", 0)])
def test_a_gate_for_ci(tmp_path, limit, code):
    before, after = training(tmp_path, [4000] * 8, rank=1), training(tmp_path, [1000, 13_000] * 4, rank=2)
    ran = command("--json", "--baseline", before, "--fail-if-slower", limit, after)
    trace = ran.json["traces"][0]
    assert (ran.code, round(trace["slower_percent"]), trace["findings"][0]["advice"]) == (
        code,
        30,
        "The largest change is in idle.",
    )
    assert command("--fail-if-slower", limit, after).code == 2


def test_a_baseline_names_the_kind_of_step_that_has_changed(tmp_path):
    def serving(decode, prefills, rank):
        return of(stepping(tmp_path, [(PREFILL, 0, 50_000)] * prefills + [(DECODE.format(4), 0, decode)] * 20, rank))

    assert of(tmp_path / serving(5000, 6, 1).path, baseline=serving(5000, 1, 2)).findings[0].id == "same-as-baseline"
    slower = of(tmp_path / serving(7000, 1, 1).path, baseline=serving(5000, 1, 2)).findings[0]
    assert slower.title.startswith("A decode step takes 7.02 ms, against 5.02 ms")


@pytest.mark.parametrize(
    ("name", "readable", "kind"),
    [
        (
            "void cutlass::Kernel2<cutlass_80_tensorop_gemm_64x64>(cutlass_80::Params)",
            "cutlass_80_tensorop_gemm_64x64",
            "gemm",
        ),
        (
            "void cutlass::device_kernel<flash::enable_sm90_or_later<flash::FlashAttnFwdSm90<1>>>(T1)",
            "flash::FlashAttnFwdSm90",
            "attention",
        ),
        (
            "std::enable_if<(((8)>(0)))&&vllm::_T<half>::exists, void>::type vllm::rms_norm_kernel<half>(long)",
            "vllm::rms_norm_kernel",
            "norm",
        ),
        (
            "void at::native::elementwise_kernel<4, at::native::CUDAFunctor_add<float>>(int)",
            "elementwise_kernel<CUDAFunctor_add>",
            "elementwise",
        ),
        ("fused_moe_kernel", "fused_moe_kernel", "moe"),
        ("my_kernel(int)", "my_kernel", "other"),
    ],
)
def test_names_and_kinds_of_kernels(name, readable, kind):
    assert (short_name(name), computing_kind(name)) == (readable, kind)


def with_events(path, *more, **after):
    trace = json.loads(path.read_text())
    path.write_text(json.dumps({"traceEvents": [*trace["traceEvents"], *more], **after}))
    return path


def test_the_python_function_in_which_the_gpu_waits(tmp_path):
    path = torch_trace(tmp_path, [(90_000, 5, 90_010, 9000, "gemm")], [(1, 100_000, "ProfilerStep#1")])
    functions = [
        ("a/main.py(3): run", 99_000, None),
        ("a/data.py(9): resize", 89_000, None),
        ("b.py(1): wait", 89_500, 7),
    ]
    events = (
        {"cat": "python_function", "name": name, "ts": 2, "dur": time, "tid": tid} for name, time, tid in functions
    )
    assert "data.py(9): resize" in of(with_events(path, *events)).findings[0].title


def test_what_follows_the_events_gives_the_gpu_and_the_rank(tmp_path):
    after = {"deviceProperties": [{"id": 0, "name": "H100"}], "distributedInfo": {"pg_config": [{}], "rank": 5}}
    analysis = of(with_events(training(tmp_path, [9000] * 4), **after))
    assert (analysis.devices[0].name, "rank 5" in analysis.findings[0].title) == ("H100", True)


def test_one_event_with_no_time_changes_nothing_else(tmp_path):
    late = [(10**12 + 100 * n, 5, 10**12 + 100 * n + 10, 98, "gemm") for n in range(99)]
    assert round(of(torch_trace(tmp_path, [*late, (10**12, 5, 0, 0, "gemm")])).devices[0].busy_percent) == 98
    zeroed = edited("steps-gpu-bound", tmp_path, "UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET start = 0 WHERE rowid = 500")
    assert of(zeroed).devices[0].busy_percent == pytest.approx(of("steps-gpu-bound").devices[0].busy_percent, abs=0.1)


def test_a_trace_without_a_gpu_has_its_steps_and_ranges(tmp_path):
    analysis = of(torch_trace(tmp_path, [], [(1 + 9000 * n, 9000, f"step {n}") for n in range(5)]))
    assert (analysis.steps.count, analysis.steps.mean_ms, analysis.top_ranges[0].name) == (5, 9, "step #")


@pytest.mark.parametrize("waits", [20, 1])
def test_needless_synchronizations(tmp_path, waits):
    launches = [(1 + 200 * n, 5, 11 + 200 * n, 100, "gemm") for n in range(100)]
    path = torch_trace(tmp_path, launches, [(1 + 4000 * n, 4000, f"ProfilerStep#{n}") for n in range(5)])
    calls = (
        {"cat": "cuda_runtime", "name": "cudaStreamSynchronize", "ts": at + 6, "dur": 110}
        for at, *_ in launches[:: 20 // waits]
    )
    assert ("many-synchronizations" in ids(of(with_events(path, *calls)))) == (waits == 20)


@pytest.mark.parametrize("memory", ["Pageable", "Pinned"])
def test_pageable_copies(tmp_path, memory):
    copy = {"cat": "gpu_memcpy", "name": f"Memcpy HtoD ({memory} -> Device)", "dur": 3000}
    path = with_events(training(tmp_path, [4000] * 4), *(copy | {"ts": 500 + 10_020 * n} for n in range(4)))
    assert ("pageable-copies" in ids(of(path))) == (memory == "Pageable")


def test_advice_on_exposed_communication_fits_its_stream():
    serial, beside = (of(f"overlap-{name}", [re.compile("combine_send")]) for name in ("serial", "3sm"))
    assert [one.devices[0].overlap.kernels[0].own_stream for one in (serial, beside)] == [False, True]


def test_a_profiled_client_is_noticed_and_a_second_look_needs_no_nsys(lab):
    lab.run(["nsys", "profile", "-s", "none", "--cpuctxsw=none", "-o", "run", "curl", "--version"])
    first = lab.nsysdoc("analyze", "--json", "run.nsys-rep").json
    assert "client-profiled" in [finding["id"] for finding in first["traces"][0]["findings"]]
    assert lab.nsysdoc("analyze", "--json", "--nsys", "/nowhere", "run.nsys-rep").json == first
    lab.run(["nsys", "profile", "-s", "none", "--cpuctxsw=none", "-f", "true", "-o", "run", "true"])
    assert "client" not in lab.nsysdoc("analyze", "run.nsys-rep").out


def test_the_page_has_a_colour_for_each_kind(tmp_path):
    command("--html", tmp_path / "page.html", path_of("vllm-eager"))
    page = (tmp_path / "page.html").read_text()
    assert (page.count('<path class="steps"'), 'class="edges"' in page, "Kernels by kind" in page) == (4, True, True)
