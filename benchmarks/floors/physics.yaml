mlpf:
  command: train --model=mlpf --recipe=quick --dataset=simulated
  at_least: {jet_median: 0.97, baseline_jet_iqr: 0.05, jet_matched: [0.98, baseline_jet_matched]}
  at_most: {jet_median: 1.03, baseline_jet_iqr: 0.08, jet_iqr: [1, baseline_jet_iqr]}
  minutes: 15

mlpf_attention:
  command: train --model=mlpf --recipe=attention_quick --dataset=simulated
  at_least: {jet_median: 0.97, baseline_jet_iqr: 0.05, jet_matched: [0.98, baseline_jet_matched]}
  at_most: {jet_median: 1.03, baseline_jet_iqr: 0.08, jet_iqr: [0.95, baseline_jet_iqr]}
  minutes: 6
