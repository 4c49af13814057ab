bert:
  command: train --model=bert --recipe=quick --data_dir={samples}/glue/SST-2
  at_least: {accuracy: 0.86}
  minutes: 15
distilbert:
  command: train --model=distilbert --recipe=quick --data_dir={samples}/glue/SST-2
  at_least: {accuracy: 0.86}
  minutes: 15
albert:
  command: train --model=albert --recipe=quick --data_dir={samples}/glue/SST-2
  at_least: {accuracy: 0.83}
  minutes: 15
transformer:
  command: train --model=transformer --recipe=quick --data_dir={samples}/multi30k --set data.source=en --set data.target=de
  at_least: {bleu: 15}
  minutes: 15
bart:
  command: train --model=bart --recipe=quick --data_dir={samples}/multi30k
  at_least: {bleu: 15}
  minutes: 15
masked_lm:
  command: train --model=roberta --recipe=quick --train_data={samples}/wikitext-2/test.txt --eval_data={samples}/wikitext-2/valid.txt
  at_most: {masked_loss: [1, unigram_loss]}
  minutes: 15
electra:
  command: train --model=electra --recipe=quick --train_data={samples}/wikitext-2/test.txt --eval_data={samples}/wikitext-2/valid.txt
  at_least: {auc: 0.65}
  minutes: 15
t5:
  command: train --model=t5 --recipe=quick --train_data={samples}/squad/dev-v1.1.json
  improves: {f1: 1, loss: -1}
  minutes: 15
gpt2:
  command: train --model=gpt2 --recipe=quick --train_data={samples}/wikitext-2/test.txt --eval_data={samples}/wikitext-2/valid.txt
  at_most: {perplexity: 85}
  minutes: 15
wide_deep:
  command: train --model=wide_deep --recipe=quick --data_dir={samples}/adult
  at_least: {auc: 0.91}
  minutes: 15
