# Every table of docs/benchmarks.md, as reports/benchmarks/NAME.md. Time things on a quiet machine.
stages:
  quality:
    foreach:
      - mmlu-1500
      - mmlu-1500-others
      - mmlu
      - gsm8k
      - mmlu-pro
      - zeroeval
      - zeroeval-five-fold
      - routerbench
      - alpaca-eval
      - routerdc
      - transfer
      - pairs
      - thin
      - promise
      - add-model
      - descriptions
    do:
      cmd: python -m benchmarks ${item} ../reports/benchmarks/${item}.md
      deps: [benchmarks, router_eval, ../training/router_train, ../data/router_data]
      outs:
        - ../reports/benchmarks/${item}.md
