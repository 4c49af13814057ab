fused_mlp:
  command: train --model=fused_mlp --recipe=quick --data_dir={samples}/photo
  at_least: {psnr: 30}
  minutes: 3
