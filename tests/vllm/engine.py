"""Runs vLLM's offline engine in this process, with random weights.

It generates one batch, and then takes the commands of `control.py` from its input.
"""

import os

import control
import edits
import settings

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

from vllm import LLM, SamplingParams  # noqa: E402

PROMPTS = [{"prompt_token_ids": list(range(1, 1 + length))} for length in (4, 2, 7)]
#: A batch takes one step for its prompts and one for each further token.
TOKENS = 8


def main() -> None:
    parser = settings.parser(__doc__)
    parser.add_argument("--profile", metavar="FOLDER", help="run vLLM's profiler all the while")
    options = parser.parse_args()
    arguments = settings.engine_arguments(options)
    if options.profile:
        arguments["profiler_config"] = {"profiler": "torch", "torch_profiler_dir": options.profile}
    llm = LLM(**arguments, skip_tokenizer_init=True)

    def generate(tokens: int | str = TOKENS) -> None:
        sampling = SamplingParams(max_tokens=int(tokens), ignore_eos=True, detokenize=False)
        for request in llm.generate(PROMPTS, sampling, use_tqdm=False):
            assert len(request.outputs[0].token_ids) == int(tokens), request

    edits.apply(options.edit)
    if options.profile:
        llm.start_profile()
    generate()
    control.obey(os.getpid(), {"work": generate, "edit": lambda *names: edits.apply(list(names))})
    if options.profile:
        llm.stop_profile()


if __name__ == "__main__":
    main()
