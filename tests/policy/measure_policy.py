"""Print the policy's figures: python tests/policy/measure_policy.py CLASSIFIER_BUNDLE DUAL_ENCODER_BUNDLE"""

import json
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from importlib.resources import files
from pathlib import Path

import numpy as np
import yaml
from huggingface_hub import hf_hub_download

from router_data.downloads import fetch
from router_data.sources import load_source
from router_ml import DescriptionSelector, Router
from router_ml.config import parse_config
from router_ml.policy.encoders import DEFAULT_ENCODER
from router_ml.policy.stock_encoder import StockEncoder


def sample(items, count):
    return [items[row] for row in np.random.default_rng(0).permutation(len(items))[:count]]


def description_accuracy(dual_encoder):
    """Each of a public set's categories gets a card that only names it, in words that training never saw."""
    print("| Prompts | Cards | Stock MiniLM-L6 | Dual encoder | Difference (95%) |\n|---|---|---|---|---|")
    for source in ("mmlu-pro", "mmlu", "mt-bench"):
        data = load_source(source)
        rows = [row for row in zip(data.prompts, data.groups, strict=True) if row[1] != "other"]
        rows, groups = sample(rows, 400), sorted({group for _, group in rows})
        cards = [
            {"name": name, "description": f"A specialist in {name.replace('_', ' ')}"} for name in groups
        ]
        right = []
        for encoder in (DEFAULT_ENCODER, dual_encoder):
            config = parse_config({"modelCards": cards, "router_dc": {"encoder": encoder}})
            selector = DescriptionSelector.from_config(config)
            right.append(np.array([100.0 * (selector.select(text).model == group) for text, group in rows]))
        gain = right[1] - right[0]
        margin = 1.96 * gain.std(ddof=1) / len(gain) ** 0.5
        figures = f"{right[0].mean():.1f}% | {right[1].mean():.1f}% | {gain.mean():+.1f} ± {margin:.1f}"
        print(f"| {source}, {len(rows)} | {len(groups)} | {figures} |")


def stock_int8():
    with tempfile.TemporaryDirectory() as folder:
        for name in ("onnx/model_quantized.onnx", "tokenizer.json"):
            shutil.copy(hf_hub_download(DEFAULT_ENCODER, name), folder)
        Path(folder, "sentence_bert_config.json").write_text('{"max_seq_length": 512}')
        return StockEncoder(Path(folder))


def decision_speed(classifier):
    """Each round loads new routers, since the gate would otherwise remember the prompts."""
    arena = fetch("lmarena/arena-hard-auto", "data/arena-hard-v0.1/question.jsonl").read_bytes()
    sets = [load_source(name).prompts for name in ("mmlu", "alpaca-eval")]
    sets.append([json.loads(line)["prompt"] for line in arena.splitlines()])
    template = yaml.safe_load(files("router_ml.config").joinpath("template.yaml").read_bytes())
    trained, stock = template | {"algorithm": {"trained": {"bundle": classifier}}}, stock_int8()
    traffic, times = [text for prompts in sets for text in sample(prompts, 100)], defaultdict(list)
    for _ in range(3):
        paths = {
            "Stock int8 MiniLM-L6 alone": lambda text: stock.embed([text]),
            "Whole decision with the classifier": Router.from_config(trained).route,
            "Whole decision with the heuristic": Router.from_config(template).route,
        }
        for name, run in paths.items():
            run("Warm up.")
            for text in traffic:
                started = time.process_time()
                run(text)
                times[name].append((time.process_time() - started) * 1000)
    print("| Path | p50 ms | p99 ms | Faster at p50 |\n|---|---|---|---|")
    baseline = np.median(times["Stock int8 MiniLM-L6 alone"])
    for name, taken in times.items():
        p50, p99 = np.percentile(taken, [50, 99])
        print(f"| {name} | {p50:.2f} | {p99:.1f} | {baseline / p50:.1f}× |")


if __name__ == "__main__":
    decision_speed(sys.argv[1])
    print()
    description_accuracy(sys.argv[2])
