#!/usr/bin/env python3
"""Compares decoding in Chromium with the native program's, on the same model and threads.

The two take turns. Each round prints both rates, and the last line for each thread count has the median of the ratios.
Sampling and streaming count on both sides. The temperature is so high that the text does not repeat itself, which would
let the engine guess tokens ahead.
"""

import argparse
import json
import shutil
import statistics
import subprocess
from pathlib import Path

from playwright.sync_api import Page, sync_playwright
from web_server import ROOT, serving

PROMPT = "Once upon a time"
TEMPERATURE = 100
# No flag of Chromium's turns relaxed SIMD off, so this fails the module's test for it: the opcode FD 80 02.
WITHOUT_RELAXED = """{
  const validate = WebAssembly.validate;
  WebAssembly.validate = (bytes) => !bytes.join().includes("253,128,2") && validate(bytes);
}"""
LOAD = """async (threads) => {
  const { load } = await import("./onebit/onebit.js");
  globalThis.model?.close();
  globalThis.model = await load(document.getElementById("file-to-time").files[0], { threads, context: 512 });
  return model.info;
}"""
GENERATE = """async ([prompt, maxTokens, temperature]) => {
  const result = await model.generate(prompt, { maxTokens, temperature, ignoreEnd: true }).result;
  return (result.generatedTokens - 1) / result.generationSeconds;
}"""


def native_rate(options: argparse.Namespace, threads: int) -> float:
    flags = ["-p", PROMPT, "--raw", "--json", "--device", "cpu", "-c", 512, "-t", threads, "-n", options.n]
    flags += ["--temp", TEMPERATURE, "--ignore-eos", *(["--isa", options.isa] if options.isa else [])]
    command = [options.onebit, "run", options.model, *map(str, flags)]
    answer = json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    if guessed := answer["timings"]["draft_n"]:
        print(f"  the native side guessed {guessed} tokens")
    return float(answer["timings"]["predicted_per_second"])


def compare(page: Page, options: argparse.Namespace, threads: int) -> None:
    print(page.evaluate(LOAD, threads)["device"])
    page.evaluate(GENERATE, [PROMPT, options.n, TEMPERATURE])  # Chromium optimises the functions that it finds hot
    ratios = []
    for _ in range(options.rounds):
        native, browser = native_rate(options, threads), page.evaluate(GENERATE, [PROMPT, options.n, TEMPERATURE])
        ratios.append(browser / native)
        print(f"  native {native:.1f} tokens/s, browser {browser:.1f}: {ratios[-1]:.1%}", flush=True)
    print(f"  median {statistics.median(ratios):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("-t", "--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("-n", type=int, default=32, help="tokens in each round")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--isa", help="of the native side; by default its best")
    parser.add_argument("--no-relaxed", action="store_true", help="as in a browser without relaxed SIMD")
    parser.add_argument("--onebit", type=Path, default=ROOT / "build/bin/onebit")
    parser.add_argument("--site", type=Path, default=ROOT / "build/web/site")
    options = parser.parse_args()
    chromium = shutil.which("chromium") or parser.error("chromium is missing; `scripts/setup.sh pytest` installs it")
    with serving(options.site, []) as url, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        if options.no_relaxed:
            page.add_init_script(WITHOUT_RELAXED)
        page.goto(url)
        page.evaluate("""document.body.innerHTML = '<input id="file-to-time" type="file">'""")
        page.set_input_files("#file-to-time", options.model)
        for threads in options.threads:
            compare(page, options, threads)


if __name__ == "__main__":
    main()
