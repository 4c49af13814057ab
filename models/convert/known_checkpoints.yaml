# The checkpoints on the Hugging Face hub that have been loaded. Others of the same architectures load too.
# Under its family, each has the values of --model and --task that fit it, and a few words about it.
resnet:
  - {name: timm/resnet18.a1_in1k, model: resnet18, task: classification, about: ImageNet}
  - {name: timm/resnet50.a1_in1k, model: resnet50, task: classification, about: ImageNet}
  - {name: microsoft/resnet-50, model: resnet50, task: classification, about: ImageNet}
vit:
  - {name: google/vit-base-patch16-224, model: vit_b16, task: classification, about: ImageNet}
bert:
  - {name: google-bert/bert-base-uncased, model: bert, task: pretraining, about: English in lower case}
  - {name: dslim/bert-base-NER, model: bert, task: token_classification, about: named entities}
  - {name: cross-encoder/ms-marco-MiniLM-L6-v2, model: bert, task: classification, about: a reranker}
  - {name: sentence-transformers/all-MiniLM-L6-v2, model: bert, task: features, about: sentence embeddings}
  - {name: intfloat/e5-small-v2, model: bert, task: features, about: embeddings for search}
distilbert:
  - {name: distilbert/distilbert-base-uncased, model: distilbert, task: pretraining, about: English in lower case}
  - {name: distilbert/distilbert-base-uncased-finetuned-sst-2-english, model: distilbert, task: classification, about: sentiment}
  - {name: distilbert/distilbert-base-cased-distilled-squad, model: distilbert, task: question_answering, about: SQuAD}
albert:
  - {name: albert/albert-base-v2, model: albert, task: pretraining, about: English in lower case}
roberta:
  - {name: FacebookAI/roberta-base, model: roberta, task: pretraining, about: English}
  - {name: FacebookAI/xlm-roberta-base, model: roberta, task: pretraining, about: a hundred languages}
t5:
  - {name: google-t5/t5-small, model: t5, task: text_to_text, about: translation and summaries}
  - {name: google/flan-t5-small, model: t5, task: text_to_text, about: follows instructions}
bart:
  - {name: facebook/bart-base, model: bart, task: summarization, about: English to fine-tune}
  - {name: facebook/bart-large-cnn, model: bart, task: summarization, about: news}
  - {name: facebook/bart-large-mnli, model: bart, task: classification, about: entailment}
gpt2:
  - {name: distilbert/distilgpt2, model: distilgpt2, task: language_modeling, about: English}
  - {name: openai-community/gpt2, model: gpt2_small, task: language_modeling, about: English}
