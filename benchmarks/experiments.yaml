# The commands behind the manual's figures. record.py runs them, and keeps the tables that they print in results/.
# They start in the repository's root, where data/ holds the public sets as docs/results.md lays them out.
# Each names its recipe, and its model unless the recipe does, so that a new default cannot change what it means.
# Those that name `auto` measure the default, so record them again when its rules change.
# Where `timed` is true or a command has --time, the clock decides the result, so keep its cores otherwise idle.

digits:
  threads: 2
  timed: true
  commands:
    - visionmlp train --data digits --recipe auto --out runs/digits
    - python benchmarks/score_table.py runs/digits --data digits

fashion:
  threads: 1
  commands:
    - visionmlp train --data fashion-mnist --epochs 5 --recipe fast --model caterpillar_nano_v2 --out runs/caterpillar
    - visionmlp train --data fashion-mnist --epochs 5 --recipe fast --model medmlp_nano --out runs/medmlp
    - visionmlp export runs/caterpillar --int8 --out runs/caterpillar-int8.onnx
    - visionmlp export runs/medmlp --int8 --out runs/medmlp-int8.onnx
    - >-
      python benchmarks/score_table.py runs/caterpillar runs/caterpillar-int8.onnx runs/medmlp runs/medmlp-int8.onnx
      --data fashion-mnist

cifar-short:
  threads: 2
  timed: true
  commands:
    - python benchmarks/equal_time.py --data data/cifar --time 6m

cifar-long:
  threads: 1
  commands:
    - >-
      visionmlp train --data data/cifar --recipe fast --model caterpillar_nano_v2 --model-args widths=64,128,192 depths=1,2,1
      --time 110m --batch-size 256 --lr 0.015 --flip 0.5 --translate 0.125 --erasing 0.25 --keep-last --out runs/cifar
    - python benchmarks/score_table.py runs/cifar --data data/cifar

suite:
  threads: 1
  seeds: [0, 1, 2]
  commands:
    - python benchmarks/suite_data.py data runs/sites
    - visionmlp study runs/sites/suite.yaml --arms scratch probe both fast --out runs/suite
    - visionmlp study runs/sites/suite.yaml --arms resnet50 --seeds 0 --precision bf16 --out runs/resnet50
    - python benchmarks/suite_table.py runs/suite runs/resnet50

robust:
  threads: 1
  seeds: [0, 1, 2]
  commands:
    - python benchmarks/suite_data.py data runs/sites
    - visionmlp study runs/sites/suite.yaml --arms robust robust-medmlp --out runs/robust
    - >-
      python benchmarks/suite_table.py runs/robust
      && python benchmarks/pretraining_probe.py data/cifar caterpillar_lite.distilled medmlp_lite.distilled

default:
  threads: 1
  commands:
    - python benchmarks/suite_data.py data runs/sites
    - visionmlp study runs/sites/suite.yaml --arms auto --seeds 0 --out runs/auto
    - python benchmarks/fastai_peer.py runs/sites --seeds 0 --out runs/fastai
    - >-
      visionmlp study runs/sites/suite.yaml --arms robust robust-medmlp scratch probe both fast resnet50
      --datasets tecom --seeds 0 --epochs 1 --out runs/timed
    - python benchmarks/suite_table.py runs/auto runs/fastai --timed runs/timed

default-cost:
  threads: 2
  commands:
    - python benchmarks/default_cost.py data/breast/busi auto robust

made-up:
  threads: 1
  commands:
    - python benchmarks/made_up_sets.py runs/sets
    - >-
      for set in hue size mirror band spots; do
      visionmlp train --data runs/sets/$set --recipe auto --out runs/made/auto-$set; done
    - >-
      for set in hue size mirror band; do
      visionmlp train --data runs/sets/$set --recipe robust --out runs/made/robust-$set; done
    - >-
      python benchmarks/score_table.py runs/made/auto-* runs/made/robust-*
      --data runs/sets/* runs/sets/band runs/sets/hue runs/sets/mirror runs/sets/size --metrics accuracy top1_accuracy auroc

pilot:
  threads: 1
  commands:
    - python benchmarks/pretraining_data.py data/clones runs/broad
    - python benchmarks/pretraining_data.py data/clones runs/narrow --narrow
    - >-
      visionmlp pretrain --data runs/broad/* --balance --epochs 3 --model caterpillar_lite --img-size 64 --reuse 6
      --precision bf16 --out runs/pilot-broad
    - >-
      visionmlp pretrain --data runs/narrow/* --epochs 11 --model caterpillar_lite --img-size 64 --reuse 6
      --precision bf16 --out runs/pilot-narrow
    - python benchmarks/suite_data.py data runs/sites
    - visionmlp study runs/sites/pilot.yaml --out runs/pilot
    - >-
      python benchmarks/suite_table.py runs/pilot
      && python benchmarks/pretraining_probe.py data/cifar runs/pilot-broad runs/pilot-narrow

quality:
  threads: 1
  commands:
    - >-
      visionmlp train --data data/glaucoma/hygd-labels.csv --label-column 'Quality Score' --recipe fast
      --model caterpillar_nano_v2 --out runs/quality-fast
    - >-
      visionmlp train --data data/glaucoma/hygd-labels.csv --label-column 'Quality Score' --recipe probe
      --out runs/quality-probe
    - >-
      python benchmarks/score_table.py runs/quality-fast runs/quality-probe --data data/glaucoma/hygd-labels.csv
      --metrics mae baseline_mae rmse r2 --intervals

findings:
  threads: 1
  commands:
    - >-
      visionmlp train --data data/breast/poland-clinical.xlsx --images data/breast/poland --label-column Interpretation
      --task multilabel --recipe fast --model caterpillar_nano_v2 --out runs/findings-fast
    - >-
      visionmlp train --data data/breast/poland-clinical.xlsx --images data/breast/poland --label-column Interpretation
      --task multilabel --recipe probe --out runs/findings-probe
    - >-
      python benchmarks/score_table.py runs/findings-fast runs/findings-probe --data data/breast/poland-clinical.xlsx
      --metrics auroc average_precision --intervals

medmnist:
  threads: 1
  seeds: [0, 1, 2]
  commands:
    - visionmlp study benchmarks/medmnist.yaml --out runs/medmnist

medmnist-default:
  threads: 1
  commands:
    - visionmlp train --data data/medmnist/pneumoniamnist.npz --recipe auto --out runs/pneumonia
    - visionmlp train --data data/medmnist/retinamnist.npz --recipe auto --out runs/retina
    - >-
      python benchmarks/score_table.py runs/pneumonia runs/retina
      --data data/medmnist/pneumoniamnist.npz data/medmnist/retinamnist.npz --metrics auroc --intervals

recipes:
  threads: 1
  commands:
    - visionmlp train --data fashion-mnist --time 3m --recipe fast --model caterpillar_nano_v2 --out runs/fast
    - >-
      visionmlp train --data fashion-mnist --time 3m --recipe fast --model caterpillar_nano_v2 --optimizer muon
      --out runs/fast-muon
    - visionmlp train --data fashion-mnist --time 3m --recipe caterpillar --model caterpillar_nano_v2 --out runs/paper
    - >-
      visionmlp train --data fashion-mnist --time 3m --recipe caterpillar --model caterpillar_nano_v2 --batch-size 128
      --out runs/paper-128
    - python benchmarks/score_table.py runs/fast runs/fast-muon runs/paper runs/paper-128 --data fashion-mnist

sizes:
  threads: 1
  commands:
    - >-
      visionmlp train --data fashion-mnist --recipe fast --optimizer muon --model medmlp_nano --epochs 3
      --train-sizes 19,20,21,21,22,23,25,26,28,30,33,37,42,47 --out runs/sizes
    - python benchmarks/any_size.py runs/sizes --sizes 20 24 28 34 40 47 48 52 56

moving:
  threads: 1
  commands:
    - >-
      visionmlp train --data fashion-mnist --epochs 1 --recipe fast --model caterpillar_nano
      --model-args widths=16,32 depths=1,1 --out runs/at-28
    - visionmlp train --data fashion-mnist --epochs 1 --recipe fast --init runs/at-28 --img-size 40 --out runs/moved-to-40
    - >-
      visionmlp train --data fashion-mnist --epochs 1 --recipe fast --model caterpillar_nano
      --model-args widths=16,32 depths=1,1 --img-size 40 --out runs/new-at-40
    - python benchmarks/score_table.py runs/at-28 runs/moved-to-40 runs/new-at-40 --data fashion-mnist

ablations:
  threads: 1
  seeds: [0, 1, 2]
  commands:
    - visionmlp study ablations-nano --out runs/ablations

handover:
  threads: 1
  commands:
    - visionmlp train --data data/glaucoma/acrima --recipe benchmarks/from-scratch.yaml --out runs/acrima
    - visionmlp train --data data/glaucoma/hygd --recipe benchmarks/from-scratch.yaml --out runs/hygd
    - python benchmarks/handover.py data runs/acrima runs/hygd

wrong-labels:
  threads: 1
  commands:
    - python benchmarks/wrong_labels.py data/eurosat5/eurosat5_subset.npz --recipe fast --model caterpillar_nano_v2 --folds 3

copies-found:
  threads: 1
  seeds: [1]
  commands:
    - python benchmarks/near_copies.py --data data

copies-cost:
  threads: 2
  timed: true
  seeds: []
  commands:
    - python benchmarks/near_copies.py

reading:
  threads: 2
  timed: true
  seeds: []
  commands:
    - python benchmarks/data_scaling.py

archives:
  threads: 1
  commands:
    - python benchmarks/archive_memory.py

calibration:
  threads: 1
  seeds: [0, 1, 2, 3]
  commands:
    - python benchmarks/calibration.py

coverage:
  threads: 1
  commands:
    - python -m tests.tasks.coverage

speed:
  threads: 2
  commands:
    - python benchmarks/speed.py

exports:
  threads: 2
  seeds: []
  commands:
    - >-
      visionmlp bench resnet18 mobilenetv2_100 caterpillar_mi medmlp_b0 facebook/dinov2-small
      --img-size 224 --forms fused,onnx,openvino,int8 --rounds 5
      && visionmlp bench resnet18 mobilenetv2_100 caterpillar_lite medmlp_lite
      --img-size 96 --forms fused,onnx,openvino --rounds 5
