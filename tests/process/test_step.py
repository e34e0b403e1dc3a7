import pytest

from support.commands import QUICK, TRAINING_JOB, Launch, collbench, the_run
from support.steps import calls_of_rank, write_model

MODEL = {
    "hidden_size": 64,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 256,
    "tie_word_embeddings": False,
}


@pytest.mark.parametrize(
    ("world", "options", "tied"),
    [
        (3, "--recompute none", False),  # three shards pad every weight
        (4, "--tp 2 --recompute selective", False),
        (4, "--dp-replicate 2 --recompute full", True),
    ],
)
def test_a_real_job_sends_what_the_dry_run_lists(world, options, tied):
    shared = f"--model {write_model(MODEL | {'tie_word_embeddings': tied})} --seq-len 16 --micro-batch 2 {options}"
    job = Launch(f"{shared} --ranks {world} --micro-batches 2 --steps 1", TRAINING_JOB).finish().json
    sent = {
        (tuple(each["ranks"]), each["op"], each["dtype"], each["size_bytes"]): each["calls"] for each in job["sent"]
    }
    batch = 4 * world // (2 if "--tp" in options else 1)
    assert calls_of_rank(f"{shared} --framework fsdp --world {world} --global-batch {batch}") == sent


def test_a_step_is_an_ordinary_run():
    model = write_model(MODEL | {"num_experts": 4, "num_experts_per_tok": 2, "tie_word_embeddings": True})
    run = collbench(f"step {QUICK} --ranks 4 --model {model} --seq-len 16 --pp 2 --cp 2 --ep 2 --json").json
    assert {each["group"] for each in run["traffic"]} == {"cp", "dp", "ep", "pp", "embedding"}
    assert run["seconds"] == pytest.approx(sum(each["calls"] * each["time_us"] for each in run["traffic"]) / 1e6)
    shown = collbench(f"show {the_run()}").stdout
    assert "time spent communicating" in shown and "time a step" in shown
    assert collbench(f"show {the_run()} --json").json["traffic"] == run["traffic"]
    assert "sendrecv" in collbench(f"export {the_run()} --format csv").stdout


def test_a_search_measures_equal_traffic_once_and_names_no_winner_across_pipelines():
    run = collbench(f"step {QUICK} --ranks 4 --model {write_model(MODEL)} --seq-len 16 --search --cp 1 --json").json
    seconds = [each["seconds"] for each in run["layouts"]]
    assert len(seconds) == 8 and seconds == sorted(seconds) and run["seconds"] is None
    cases = [(*row["ranks"], row["op"], row["dtype"], row["size_bytes"]) for row in run["measurements"]]
    assert len(cases) == len(set(cases))
    shown = collbench(f"show {the_run()}").stdout
    assert "Cheapest with PP 2" in shown and "--pipeline-model-parallel-size 2" in shown and "Winner" not in shown


def test_a_call_too_large_to_measure_leaves_the_step_without_a_time():
    model = write_model(MODEL | {"hidden_size": 2**16, "vocab_size": 2**24})
    run = collbench(f"step {QUICK} --ranks 2 --model {model} --json", expect=1).json
    assert run["seconds"] is None and all("does not fit" in each["reason"] for each in run["traffic"])


def test_run_takes_a_list_of_odd_sizes():
    rows = collbench(f"run {QUICK} --ranks 2 --sizes 3000,1.5K,20 --json").rows
    assert [row["size_bytes"] for row in rows] == [20, 1536, 3000]
    assert "leave out -b" in collbench("run --sizes 8 -e 1M", expect=2).stderr
