#!/usr/bin/env bash
# The last step of `make run`: answers PROMPT, and any piped text, with MODEL. With neither it chats on a terminal, and
# elsewhere answers a question of its own. The argument is the binary, if that is not build/bin/onebit.
set -euo pipefail

onebit=${1:-build/bin/onebit}
default=bonsai-1.7b
fallback=HuggingFaceTB/SmolLM2-135M-Instruct
model=${MODEL:-}

if [[ -z $model ]]; then
  model=$default
  # A stored model needs no word with the Hub.
  if ! HF_HUB_OFFLINE=1 "$onebit" pull --dry-run "$default" >/dev/null 2>&1 &&
    ! reason=$("$onebit" pull --dry-run "$default" 2>&1); then
    reason=${reason##*$'\n'}
    echo "Running $fallback in place of $default, because ${reason#error: }" >&2
    model=$fallback
  fi
fi

# Whether standard input is a pipe or a file that holds something. It takes the first byte, into $first.
has_input() {
  [[ ! -t 0 ]] || return 1
  read -rt 0 || echo "Waiting for standard input; </dev/null leaves it unread" >&2
  LC_ALL=C IFS= read -r -d '' -n 1 first
}

if [[ -n ${PROMPT:-} ]]; then
  exec "$onebit" run "$model" -p "$PROMPT"
elif [[ -t 0 && -t 1 ]]; then
  exec "$onebit" chat "$model"
elif has_input; then
  # `read` gives a NUL byte as an empty string.
  exec "$onebit" run "$model" < <(if [[ -n $first ]]; then printf %s "$first"; else printf '\0'; fi && cat)
else
  prompt='In two sentences, why is the sky blue?'
  echo "> $prompt" >&2
  exec "$onebit" run "$model" -p "$prompt" -n 256 --no-stdin
fi
